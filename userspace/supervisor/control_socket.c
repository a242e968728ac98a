#include "supervisor/control_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/path.h"
#include "ipc/message.h"
#include "ipc/peer.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

/* The folder's own path may be too long for a socket's address. */
static struct sockaddr_un address_of(int folder, const char *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", folder, id);
    return address;
}

int control_socket_listen(const char *folder, struct record *record)
{
    const char *path = path_join(record->arena, folder, record->id);

    NEED(path);
    TRY(record_add(record, ENTRY_SOCKET, path));
    SCOPED_FD above = mkdir(folder, 0700) < 0 && errno != EEXIST
                          ? -1
                          : open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_FD fd = above < 0 ? -1 : socket(AF_UNIX, SOCKET_TYPE, 0);
    struct sockaddr_un address = address_of(above, record->id);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return fail_errno("cannot make the socket %s", path);
    return fd_take(&fd);
}

/* A sandbox runs as its caller, and a wide grant may show it this socket. */
int control_socket_accept(int listener)
{
    SCOPED_FD fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;

    if (fd < 0)
        return fail_errno("cannot accept a caller");
    int result = peer_identify(fd, &peer);
    if (result == -EPERM || (result == 0 && peer.uid != geteuid()))
        result = fail(EPERM, "only the user who started a sandbox may reach it, from outside any");
    if (result < 0)
        message_answer(fd, result, NULL, NULL, 0);
    return result < 0 ? result : fd_take(&fd);
}

int control_socket_connect(int folder, const char *id)
{
    SCOPED_FD fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    struct sockaddr_un address = address_of(folder, id);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd_take(&fd);
    if (errno == EPROTOTYPE)
        return fail(ENOTSUP,
                    "the sandbox %s is running, but only the release that started it can reach it",
                    id);
    if (errno == ECONNREFUSED || errno == ENOENT)
        return fail(ESRCH, "the sandbox %s has ended", id);
    return fail_errno("cannot reach the sandbox %s", id);
}
