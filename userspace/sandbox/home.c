#include "sandbox/home.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/replace.h"
#include "base/shared_tree.h"
#include "base/shortage.h"
#include "base/text.h"
#include "policy/compile/decide.h"
#include "sandbox/settings_keys.h"

#define IMPORT_BYTES_MAX (4 << 20)

struct home {
    const struct plan *plan;
    int files, imported;
};

static int lock(int folder, int kind)
{
    return TEMP_FAILURE_RETRY(flock(folder, kind)) < 0 ? fail_errno("cannot lock it") : 0;
}

/* `home remove` may take the folder away before it is locked. */
static int open_locked(const struct plan *plan)
{
    const char *path = plan->resolved.lasting.folder;
    struct stat status;

    TRY(private_folders_make(plan->arena, path));
    SCOPED_FD folder = open_exact(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    TRY(folder);
    TRY(lock(folder, LOCK_SH));
    if (fstat(folder, &status) < 0)
        return fail_errno("cannot look at %s", path);
    if (status.st_uid != plan->caller->uid || (status.st_mode & 077))
        return fail(EPERM, "the folder %s must be yours alone", path);
    return status.st_nlink ? fd_take(&folder) : open_locked(plan);
}

static int open_part(int folder, const char *name)
{
    if (mkdirat(folder, name, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make %s", name);
    return open_exact(folder, name, O_RDONLY | O_DIRECTORY);
}

static bool is_there(int top, const char *path)
{
    SCOPED_FD entry = open_exact(top, path, O_PATH | O_NOFOLLOW);

    return entry >= 0;
}

/* The copy goes when the user's file has gone. */
static int withdraw(const struct home *home, const char *path)
{
    if (!is_there(home->imported, path))
        return 0;
    TRY(shared_tree_remove(home->files, path));
    return shared_tree_remove(home->imported, path);
}

/* What a task has changed in its copy stays, until the user's own file changes. */
static int import(const struct home *home, const struct home_file *file)
{
    SCOPED_ARENA arena = {0};
    const char *left_out;
    struct blob text, before;

    if (!file->source || plan_denies(home->plan, file->source))
        return withdraw(home, file->path);
    TRY(shared_tree_read(&arena, AT_FDCWD, file->source, IMPORT_BYTES_MAX, &text));
    TRY(settings_drop_keys(&arena, &text, &left_out));
    if (shared_tree_read(&arena, home->imported, file->path, IMPORT_BYTES_MAX, &before) == 0 &&
        before.size == text.size && memcmp(before.data, text.data, text.size) == 0 &&
        is_there(home->files, file->path))
        return 0;
    if (left_out)
        say("the sandbox's copy of %s lacks what looks like a key: %s", file->source, left_out);
    TRY(shared_tree_write(home->files, file->path, text));
    return shared_tree_write(home->imported, file->path, text);
}

static int supply(const struct plan *plan, int folder)
{
    SCOPED_FD files = open_part(folder, HOME_FILES);
    TRY(files);
    SCOPED_FD imported = open_part(folder, HOME_IMPORTED);
    TRY(imported);
    const struct home home = {plan, files, imported};

    /* bailey-secrets takes the same lock, to put placeholders into these files. */
    TRY(lock(imported, LOCK_EX));
    unlinkat(folder, HOME_LATEST_FOLDER, 0);
    if (symlinkat(plan->caller->cwd, folder, HOME_LATEST_FOLDER) < 0)
        return fail_errno("cannot note its use");
    VEC_EACH (file, &plan->resolved.lasting.supplied) {
        int result = file->content ? 0 : import(&home, file);

        if (result < 0)
            return fail_within(result, "cannot import ~/%s", file->path);
    }
    VEC_EACH (file, &plan->resolved.lasting.supplied)
        if (file->content && !is_there(files, file->path))
            TRY(shared_tree_write(files, file->path, blob_of(file->content)));
    return 0;
}

static int prepare(const struct plan *plan, struct record *record)
{
    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    SCOPED_FD folder = open_locked(plan);

    TRY(folder);
    TRY(supply(plan, folder));
    TRY(VEC_PUSH(plan->arena, &record->locked, folder));
    fd_take(&folder);
    return 0;
}

int home_prepare(const struct plan *plan, struct record *record)
{
    const char *name = plan->resolved.lasting.name;
    int result = name ? UNLESS_SHORT(prepare(plan, record)) : 0;

    return result < 0 ? fail_within(result, "the home %s", name) : 0;
}
