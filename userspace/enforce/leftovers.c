#include "enforce/leftovers.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"

#define REMOVAL_DEPTH_MAX 64
#define REOWN_DEPTH_MAX 256

/* A task can nest folders without end, so what lies deep is moved up to be removed from there. */
struct removal {
    int top;
    unsigned long moved;
};

static int move_up(struct removal *removal, int folder, const char *name)
{
    char spare[32];

    do
        snprintf(spare, sizeof(spare), ".deep-%lu", removal->moved++);
    while (faccessat(removal->top, spare, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0);
    return renameat(folder, name, removal->top, spare) < 0 ? fail_errno("cannot remove %s", name)
                                                           : 0;
}

static int remove_entry(struct removal *removal, int folder, const char *name, unsigned depth)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR || fchmodat(folder, name, 0700, 0) < 0)
        return fail_errno("cannot remove %s", name);
    if (depth == REMOVAL_DEPTH_MAX)
        return move_up(removal, folder, name);
    SCOPED_DIR *dir = dir_open(folder, name);
    for (bool again = dir; again;) {
        unsigned long moved = removal->moved;

        if (depth == 0)
            removal->top = dirfd(dir);
        for (const struct dirent *entry; (entry = dir_next(dir));)
            TRY(remove_entry(removal, dirfd(dir), entry->d_name, depth + 1));
        rewinddir(dir);
        again = depth == 0 && removal->moved != moved;
    }
    return unlinkat(folder, name, AT_REMOVEDIR) < 0 ? fail_errno("cannot remove %s", name) : 0;
}

int leftover_remove_tree(int folder, const char *name)
{
    return UNLESS_SHORT(remove_entry(&(struct removal){.top = -1}, folder, name, 0));
}

static int open_up(int folder, const char *name, unsigned depth)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || S_ISLNK(status.st_mode))
        return 0;
    mode_t needed = S_ISDIR(status.st_mode) ? S_IRWXU : S_IRUSR;
    if ((status.st_mode & needed) != needed &&
        fchmodat(folder, name, (status.st_mode | needed) & ALLPERMS, 0) < 0)
        return fail_errno("cannot read %s", name);
    SCOPED_DIR *dir =
        S_ISDIR(status.st_mode) && depth < REOWN_DEPTH_MAX ? dir_open(folder, name) : NULL;
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        TRY(open_up(dirfd(dir), entry->d_name, depth + 1));
    return 0;
}

int leftover_open_up(int folder, const char *name)
{
    return open_up(folder, name, 0);
}

/* The task could have taken the owner's rights away from the folder, to keep what it made. */
static int rename_in(int folder, const char *name, int to, const char *aside)
{
    struct stat status;
    char handle[32];

    if (renameat(folder, name, to, aside) == 0)
        return 0;
    snprintf(handle, sizeof(handle), "/proc/self/fd/%d", folder);
    if (errno != EACCES || fstat(folder, &status) < 0 || chmod(handle, status.st_mode | 0700) < 0)
        return -1;
    return renameat(folder, name, to, aside);
}

/* The task could have taken the usual name too. */
int leftover_move_aside(struct arena *arena, const char *from, const char *to, const char *id,
                        const char **aside)
{
    const char *source = path_parent(arena, from), *target = path_parent(arena, to);
    char name[NAME_MAX + 1];

    NEED(source && target);
    SCOPED_FD old = open_exact(AT_FDCWD, source, O_PATH | O_DIRECTORY);
    TRY(old);
    SCOPED_FD folder = open_exact(AT_FDCWD, target, O_PATH | O_DIRECTORY);
    TRY(folder);
    int length = snprintf(name, sizeof(name), "%.200s" LEFTOVER_MARK "%.12s", path_name(to), id);
    for (unsigned taken = 1; faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0;)
        snprintf(name + length, sizeof(name) - length, "-%u", ++taken);
    if (rename_in(old, path_name(from), folder, name) < 0)
        return fail_errno("cannot rename %s", from);
    NEED(*aside = path_join(arena, target, name));
    return 0;
}

int leftover_set_aside(const char *path, const char *id)
{
    SCOPED_ARENA arena = {0};
    const char *parent = path_parent(&arena, path), *aside = "";

    NEED(parent);
    int result = leftover_move_aside(&arena, path, path, id, &aside);
    /* A symlink above it decides what it holds, and is set aside in its place. */
    if (result == -ELOOP)
        return leftover_set_aside(parent, id);
    if (result == 0)
        say("%s appeared during the task and could make git run a program; it is now %s", path,
            aside);
    return result == -ENOENT || result == -ENOTDIR ? 0 : result;
}

/* A task can nest folders without end, so the deepest that is reached is closed to all but root. */
static int close_off(int folder, const char *name)
{
    SCOPED_FD fd = open_exact(folder, ".", O_RDONLY | O_DIRECTORY);

    return fd < 0 || fchmod(fd, 0700) < 0 ? fail_errno("cannot close the folder %s", name) : 0;
}

static bool is_theirs(const struct stat *status, const struct reowning *ids)
{
    return (ids->owner && status->st_uid == ids->owner) ||
           status->st_uid - ids->others.uid < ids->others.count ||
           (status->st_uid == ids->to && status->st_gid - ids->others.gid < ids->others.count);
}

static int reown(int folder, const char *name, const struct reowning *ids, unsigned depth)
{
    SCOPED_FD fd = open_exact(folder, name, O_PATH | O_NOFOLLOW);
    struct stat status;

    if (fd == -ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == EACCES && !ids->owner ? 0 : fail_errno("cannot look at %s", name);
    if (is_theirs(&status, ids) && ids->refuses)
        return fail(EPERM,
                    "%s belongs to your subordinate ids, whose files root inside could change; "
                    "grant a folder that has none",
                    name);
    if (is_theirs(&status, ids) && fchownat(fd, "", ids->to, ids->to, AT_EMPTY_PATH) < 0)
        return fail_errno("cannot take %s back", name);
    if (S_ISDIR(status.st_mode) && is_theirs(&status, ids) && depth >= REOWN_DEPTH_MAX)
        return close_off(fd, name);
    if (depth == 2 * REOWN_DEPTH_MAX)
        return 0;
    SCOPED_DIR *dir = S_ISDIR(status.st_mode) ? dir_open(fd, ".") : NULL;
    fd_close(&fd);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        TRY(reown(dirfd(dir), entry->d_name, ids, depth + 1));
    return 0;
}

int leftover_reown(const char *path, const struct reowning *ids)
{
    return reown(AT_FDCWD, path, ids, 0);
}
