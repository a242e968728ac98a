#include "ipc/unix.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"

static int address_of(const char *path, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(out->sun_path))
        return fail(ENAMETOOLONG, "%s is too long for a socket's path", path);
    memcpy(out->sun_path, path, strlen(path));
    return 0;
}

int unix_connect(const char *path, int type)
{
    struct sockaddr_un address;

    TRY(address_of(path, &address));
    SCOPED_FD fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return fail_errno("cannot reach %s", path);
    return fd_take(&fd);
}

int unix_listen(const char *path, int type, mode_t mode)
{
    struct sockaddr_un address;
    struct stat status;

    TRY(address_of(path, &address));
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode)) {
        SCOPED_FD other = unix_connect(path, type | SOCK_NONBLOCK);

        if (other < 0 && other != -ECONNREFUSED && other != -EAGAIN && other != -EPROTOTYPE)
            return other;
        if (other != -ECONNREFUSED)
            return fail(EADDRINUSE, "something listens at %s already", path);
        unlink(path);
    }
    SCOPED_FD fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return fail_errno("cannot make a socket for %s", path);
    mode_t mask = umask(0777 & ~mode);
    int bound = bind(fd, (struct sockaddr *)&address, sizeof(address));
    umask(mask);
    if (bound < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno("cannot listen at %s", path);
    return fd_take(&fd);
}
