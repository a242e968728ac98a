#include "git/guard/view.h"

#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "git/guard/base.h"
#include "git/guard/store.h"
#include "git/present.h"

#define TRIES 100
#define PAUSE_MICROSECONDS 50000

/* It also sets the umask, to what a shared repository asks for. */
int git_view_context(const struct git_view *view, struct arena *arena, const char *gitdir,
                     struct git_context *out)
{
    static mode_t own_mask = -1;
    const struct git_job *job = view->job;
    struct git_repository repository;
    struct stat status;

    TRY(git_describe(arena, gitdir, &repository));
    git_settings settings = git_settings_at(arena, repository.common, "config");
    bool shared = git_setting_is_on(git_setting_find(&settings, "core.sharedrepository")) &&
                  looked_at(repository.common, stat(repository.common, &status)) == 0;
    own_mask = own_mask == (mode_t)-1 ? umask(0) : own_mask;
    umask(shared ? ~status.st_mode & 077 : own_mask);
    *out = (struct git_context){.arena = arena,
                                .gitdir = gitdir,
                                .roots = &job->lists[JOB_ROOTS],
                                .hash_size = git_hash_size(&settings),
                                .owner = git_job_number(job, JOB_OWNER)};
    return git_context_restrict(out, &job->lists[JOB_DENIED], &job->lists[JOB_FIXED]);
}

int git_view_mark(struct git_view *view, const char *gitdir, struct git_mark **out)
{
    struct arena *lasting = view->job->arena;
    int place = name_index_find(&view->gitdirs, blob_of(gitdir));

    if (place < 0) {
        NEED(gitdir = arena_strdup(lasting, gitdir));
        TRY(VEC_PUSH(lasting, &view->marks, (struct git_mark){0}));
        TRY(place = name_index_add(lasting, &view->gitdirs, blob_of(gitdir)));
    }
    *out = &view->marks.at[place];
    return 0;
}

int git_view_open(struct git_view *view, const char *id, bool alone)
{
    const char *folder = arena_printf(view->job->arena, "%s/" GIT_VIEW_PREFIX "%s", view->host, id);

    NEED(folder && (view->path = path_join(view->job->arena, folder, GIT_VIEW)));
    SCOPED_FD fd = open_exact(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
    TRY(fd);
    if (flock(fd, alone ? LOCK_EX | LOCK_NB : LOCK_SH) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : fail_errno("cannot lock %s", folder);
    view->folder = fd_take(&fd);
    return 0;
}

/* One gitdir's failure does not hold up the others. */
static int sync_all(struct git_view *view, bool last)
{
    SCOPED_ARENA arena = {0};
    strings gitdirs = {0};
    const char *why = NULL;
    int failure = 0;

    TRY(git_list_gitdirs(&arena, view->path, &gitdirs));
    VEC_EACH (gitdir, &gitdirs) {
        int result = UNLESS_SHORT(git_gitdir_sync(view, *gitdir, last));

        if (result < 0)
            NEED(why = arena_strdup(&arena, error_message()));
        failure = result < 0 ? result : failure;
    }
    return failure ? fail(-failure, "%s", why) : 0;
}

int git_view_sync(struct git_view *view)
{
    return sync_all(view, false);
}

/*
 * Git in the sandbox prunes a linked work tree that it cannot see, so one goes only if the host
 * lacks it too.
 */
static int remove_work_trees(struct git_view *view)
{
    SCOPED_ARENA arena = {0};
    struct git_repository found;
    strings gitdirs = {0};

    TRY(git_list_gitdirs(&arena, view->host, &gitdirs));
    VEC_EACH (gitdir, &gitdirs) {
        const char *shown = arena_printf(&arena, "%s%s", view->path, *gitdir + strlen(view->host));

        NEED(shown);
        if (entry_exists(AT_FDCWD, shown) || !git_base_exists(view, *gitdir))
            continue;
        TRY(git_describe(&arena, *gitdir, &found));
        if (text_is(found.common, *gitdir) || !found.work_tree ||
            type_at(found.work_tree, ".git") ||
            (type_at(*gitdir, "locked") &&
             !path_within_any(found.work_tree, &view->job->lists[JOB_ROOTS])))
            continue;
        SCOPED_FD common = open_exact(AT_FDCWD, found.common, O_PATH | O_DIRECTORY);
        SCOPED_FD all = common < 0 ? common : open_exact(common, "worktrees", O_PATH | O_DIRECTORY);
        TRY(all);
        TRY(leftover_remove_tree(all, path_name(*gitdir)));
        unlinkat(common, "worktrees", AT_REMOVEDIR);
    }
    return 0;
}

int git_view_finish(struct git_view *view, const char *id)
{
    int result = entry_exists(view->folder, GIT_VIEW_JOB) ? -EAGAIN : 0;
    char name[NAME_MAX];

    if (result && !entry_exists(AT_FDCWD, view->path))
        return git_note(view->notes,
                        "%s was moved or replaced. The task's latest work went with it, and the "
                        "next sandbox that may write there brings it over",
                        view->host);
    if (result && geteuid() != 0)
        TRY(leftover_open_up(view->folder, GIT_VIEW));
    for (int try = 0; try < TRIES && result == -EAGAIN; try++)
        if ((result = sync_all(view, true) ?: remove_work_trees(view)) == -EAGAIN)
            usleep(PAUSE_MICROSECONDS);
    if (result < 0)
        return fail(-result,
                    "not all of the task's work has reached %s: %s. It waits in %s, and the next "
                    "sandbox that may write there brings it over",
                    view->host, error_message(), view->path);
    SCOPED_FD host = open_exact(AT_FDCWD, view->host, O_PATH | O_DIRECTORY);
    if (host < 0)
        return host == -ENOENT ? 0 : host;
    TRY(git_file_remove(view->folder, GIT_VIEW_JOB));
    snprintf(name, sizeof(name), GIT_VIEW_PREFIX "%s", id);
    return leftover_remove_tree(host, name);
}
