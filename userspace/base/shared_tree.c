#include "base/shared_tree.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/text.h"

#define ASIDE_TRIES 64

static int move_aside(int folder, const char *name)
{
    char aside[NAME_MAX + 1];

    for (int number = 1; number <= ASIDE_TRIES; number++) {
        snprintf(aside, sizeof(aside), "%.200s.~%d~", name, number);
        if (renameat2(folder, name, folder, aside, RENAME_NOREPLACE) == 0 || errno == ENOENT)
            return 0;
        if (errno != EEXIST)
            break;
    }
    return fail_errno("%s is in the way, and cannot be moved", name);
}

/* Returns 1 if what is wanted is there already. */
static int clear_way(int folder, const char *name, mode_t type, const char *target)
{
    char present[PATH_MAX] = "";
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot look at %s", name);
    if (!S_ISLNK(status.st_mode))
        return (status.st_mode & S_IFMT) == type ? 1 : move_aside(folder, name);
    if (target && readlinkat(folder, name, present, sizeof(present) - 1) > 0 &&
        text_is(present, target))
        return 1;
    /* A toolchain's symlink leads elsewhere after each of its upgrades. */
    return target && unlinkat(folder, name, 0) == 0 ? 0 : move_aside(folder, name);
}

static int make_entry(int folder, const char *name, mode_t type, const char *target)
{
    int there = clear_way(folder, name, type, target);

    if (there != 0)
        return there < 0 ? there : 0;
    int made = target          ? symlinkat(target, folder, name)
               : S_ISDIR(type) ? mkdirat(folder, name, 0755)
                               : mknodat(folder, name, S_IFREG | 0644, 0);
    return made < 0 && errno != EEXIST ? fail_errno("cannot make %s", name) : 0;
}

static int open_parent(int top, const char *path)
{
    SCOPED_FD folder = open_exact(top, ".", O_PATH | O_DIRECTORY);
    char name[NAME_MAX + 2];

    for (size_t length; folder >= 0 && (length = path_next(&path)) && path[length];
         path += length) {
        SCOPED_FD above = fd_take(&folder);

        snprintf(name, sizeof(name), "%.*s", (int)length, path);
        TRY(make_entry(above, name, S_IFDIR, NULL));
        folder = open_exact(above, name, O_PATH | O_DIRECTORY);
    }
    return fd_take(&folder);
}

int shared_tree_make(int top, const char *path, mode_t type, const char *target)
{
    SCOPED_FD folder = open_parent(top, path);

    TRY(folder);
    return make_entry(folder, path_name(path), type, target);
}

int shared_tree_write(int top, const char *path, struct blob content)
{
    SCOPED_FD folder = open_parent(top, path);

    TRY(folder);
    TRY(clear_way(folder, path_name(path), S_IFREG, NULL));
    return file_replace(folder, path_name(path), content, 0600);
}

int shared_tree_remove(int top, const char *path)
{
    SCOPED_FD folder = open_parent(top, path);

    TRY(folder);
    if (unlinkat(folder, path_name(path), 0) < 0 && errno != ENOENT && errno != EISDIR)
        return fail_errno("cannot remove %s", path);
    return 0;
}

int shared_tree_read(struct arena *arena, int top, const char *path, size_t limit, struct blob *out)
{
    SCOPED_FD fd = open_exact(top, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;

    TRY(fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", path);
    return S_ISREG(status.st_mode) ? fd_read_all(arena, fd, limit, out)
                                   : fail(EINVAL, "%s is not a regular file", path);
}
