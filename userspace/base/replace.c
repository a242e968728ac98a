#include "base/replace.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"

int file_load(struct arena *arena, int dir, const char *path, size_t limit, struct blob *out)
{
    SCOPED_FD fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    if (fd < 0)
        return fail_errno("cannot open %s", path);
    int result = fd_read_all(arena, fd, limit, out);
    return result < 0 ? fail_within(result, "%s", path) : 0;
}

int file_replace(int dir, const char *path, struct blob content, mode_t mode)
{
    char draft[PATH_MAX + 8];

    snprintf(draft, sizeof(draft), "%s.draft", path);
    unlinkat(dir, draft, 0);
    SCOPED_FD fd = openat(dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, content.data, content.size) == 0 && fchmod(fd, mode) == 0 &&
        fsync(fd) == 0 && renameat(dir, draft, dir, path) == 0)
        return 0;
    int result = fail_errno("cannot write %s", path);
    unlinkat(dir, draft, 0);
    return result;
}
