#include "daemon/state_folder.h"

#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

int state_folder_open(const char *path)
{
    struct stat status;
    char format[64];

    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make the state folder %s", path);
    SCOPED_FD folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fstat(folder, &status) < 0)
        return fail_errno("cannot open the state folder %s", path);
    if (status.st_uid != geteuid() || status.st_mode & 022)
        return fail(EPERM, "the state folder %s must be the agent's, and writable by it alone",
                    path);
    SCOPED_FD lock = openat(folder, "format", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (lock < 0)
        return fail_errno("cannot open %s/format", path);
    /* A child of a manager that was killed may hold its lock for a moment longer. */
    for (int try = 0; flock(lock, LOCK_EX | LOCK_NB) < 0; try++) {
        if (try == 100)
            return fail(EBUSY, "another baileyd is using %s", path);
        usleep(10000);
    }
    TRY(file_read(folder, "format", format, sizeof(format)));
    if (!*format)
        TRY(fd_write_all(lock, STATE_FORMAT "\n", sizeof(STATE_FORMAT)));
    else if (!text_is(format, STATE_FORMAT))
        return fail(ENOTSUP, "%s has the format '%s', and this release reads " STATE_FORMAT, path,
                    format);
    if (mkdirat(folder, STATE_SUPERVISORS, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make %s/" STATE_SUPERVISORS, path);
    return fd_take(&lock);
}

/* The folder's own path may be too long for a socket's address. */
static struct sockaddr_un address_of(int folder, const char *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", folder, id);
    return address;
}

int state_folder_listen(const char *path, struct record *record)
{
    const char *above = arena_printf(record->arena, "%s/" STATE_SUPERVISORS, path);
    const char *own = arena_printf(record->arena, "%s/%s", above ?: "", record->id);

    NEED(above && own);
    TRY(record_add(record, ENTRY_SOCKET, own));
    SCOPED_FD folder = open(above, O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_FD fd =
        folder < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = address_of(folder, record->id);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 8) < 0)
        return fail_errno("cannot make the socket %s", own);
    return fd_take(&fd);
}

int state_folder_connect(int folder, const char *id)
{
    SCOPED_FD fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = address_of(folder, id);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd_take(&fd);
    if (errno != ECONNREFUSED && errno != ENOENT)
        return fail_errno("cannot reach the sandbox %s", id);
    unlinkat(folder, id, 0);
    return fail(ESRCH, "the sandbox %s has ended", id);
}

int state_folder_lock_if_unused(const char *path)
{
    SCOPED_FD folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_FD lock = openat(folder, "format", O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    return flock(lock, LOCK_SH | LOCK_NB) < 0 ? -1 : fd_take(&lock);
}
