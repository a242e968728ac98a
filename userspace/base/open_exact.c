/* Apart from base/fd.c, since the init links that, and its C library has no kernel headers. */
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

static int open_short(int dir, const char *path, int flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC,
                           .mode = flags & O_CREAT ? 0666 : 0,
                           .resolve = RESOLVE_NO_SYMLINKS};

    return (int)syscall(SYS_openat2, dir, path, &how, sizeof(how));
}

int open_exact(int dir, const char *path, int flags)
{
    SCOPED_FD reached = -1;
    const char *rest = path;

    while (strnlen(rest, PATH_MAX) == PATH_MAX) {
        const char *cut = memrchr(rest, '/', PATH_MAX);
        char part[PATH_MAX];

        if (!cut || cut == rest)
            break;
        memcpy(part, rest, cut - rest);
        part[cut - rest] = '\0';
        dir = open_short(dir, part, O_PATH | O_DIRECTORY);
        fd_close(&reached);
        if (dir < 0)
            return fail_errno("cannot open %s", path);
        reached = dir;
        rest = cut + 1;
    }
    int fd = open_short(dir, rest, flags);
    return fd < 0 ? fail_errno("cannot open %s", path) : fd;
}
