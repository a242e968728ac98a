#include "daemon/state_folder.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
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

int state_folder_lock_if_unused(const char *path)
{
    SCOPED_FD folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_FD lock = openat(folder, "format", O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    return flock(lock, LOCK_SH | LOCK_NB) < 0 ? -1 : fd_take(&lock);
}
