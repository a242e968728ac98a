#include "sandbox/folders.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "sandbox/home.h"

/* Locks out the caller's other runs, so that none sees a folder that is made but not yet locked. */
static int take_turn(const struct record *record)
{
    SCOPED_FD turn = open_exact(record->folder, ".", O_RDONLY | O_DIRECTORY);

    TRY(turn);
    if (TEMP_FAILURE_RETRY(flock(turn, LOCK_EX)) < 0)
        return fail_errno("cannot lock the folder for records");
    return fd_take(&turn);
}

static bool is_locked(int folder, const char *path)
{
    struct flock lock = {.l_type = F_WRLCK};

    return looked_at(path, fcntl(folder, F_OFD_GETLK, &lock)) == 0 && lock.l_type != F_UNLCK;
}

static int make_folder(const struct plan *plan, struct record *record, const char *path)
{
    const char *above = path_parent(plan->arena, path);

    NEED(above);
    SCOPED_FD parent = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    if (parent == -ENOENT) {
        TRY(make_folder(plan, record, above));
        parent = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    }
    TRY(parent);
    TRY(record_add(record, ENTRY_FOLDER, path));
    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    if (mkdirat(parent, path_name(path), 0777) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder %s", path);
    return 0;
}

/*
 * A folder that existed when the plan was made may since have been removed by the run that made it.
 */
static int prepare_folder(const struct plan *plan, struct record *record, const char *path)
{
    SCOPED_FD folder = open_exact(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    bool make = folder == -ENOENT && (strings_have(&plan->resolved.missing, path) ||
                                      resolved_is_writable(&plan->resolved, path));

    if (make) {
        TRY(make_folder(plan, record, path));
        folder = open_exact(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    }
    if (folder < 0 || !(make || is_locked(folder, path)) ||
        looked_at(path, fcntl(folder, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK})) < 0)
        return 0;
    TRY(VEC_PUSH(plan->arena, &record->locked, folder));
    fd_take(&folder);
    return 0;
}

static bool may_be_made(const struct plan *plan, const struct mount *mount)
{
    if (!S_ISDIR(mount->type) || mount->source ||
        !(mount->kind == MOUNT_HOST || (mount->kind == MOUNT_MASK && mount->in_host)))
        return false;
    return !is_system_path(mount->path) || resolved_is_writable(&plan->resolved, mount->path);
}

int folders_prepare(const struct plan *plan, struct record *record)
{
    SCOPED_FD turn = -1;

    TRY(home_prepare(plan, record));
    VEC_EACH (mount, &plan->mounts) {
        if (!may_be_made(plan, mount))
            continue;
        if (turn < 0)
            TRY(turn = take_turn(record));
        TRY(UNLESS_SHORT(prepare_folder(plan, record, mount->path)));
    }
    return 0;
}

int folder_remove(const struct record *record, const char *path)
{
    SCOPED_ARENA arena = {0};
    const char *above = path_parent(&arena, path);
    SCOPED_FD turn = take_turn(record);

    NEED(above);
    TRY(turn);
    SCOPED_FD parent = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    if (parent < 0)
        return 0;
    unsigned shortages = shortage_count();
    SCOPED_FD folder = open_exact(parent, path_name(path), O_RDONLY | O_DIRECTORY);
    if (folder >= 0 && is_locked(folder, path))
        return 1;
    TRY(shortage_verdict(shortages, 0));
    /* Any other failure means that the folder has gone, or that the task has put files in it. */
    if (unlinkat(parent, path_name(path), AT_REMOVEDIR) < 0 && is_shortage(errno))
        return fail_errno("cannot remove %s", path);
    return 0;
}
