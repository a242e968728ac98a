#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "git/guard/survey.h"
#include "git/guard/sweeper.h"
#include "git/hash.h"
#include "git/programs.h"

/* Below a longer path, the names in a gitdir could not all be looked at. */
#define PATH_LENGTH_MAX (PATH_MAX - 1024)
#define RUNS "git would run it or read settings from it, and it changed during the task"

int sweeper_doubts(struct sweeper *sweeper, const char *mark, const struct stat *status)
{
    uint64_t since = git_job_number(sweeper->job, JOB_SINCE);

    NEED(mark);
    if (sweeper->notes)
        return name_index_find(&sweeper->trusted, blob_of(mark)) < 0;
    if (status && since && nanoseconds(status->st_ctim) >= since)
        return 0;
    return git_job_add(sweeper->job, JOB_TRUSTED, "%s", mark);
}

int sweeper_set_aside(struct sweeper *sweeper, const char *path, const char *near, const char *why)
{
    const char *aside;

    NEED(why = arena_strdup(sweeper->arena, why));
    int result = leftover_move_aside(sweeper->arena, path, near,
                                     git_job_value(sweeper->job, JOB_ID), &aside);
    if (result == -ENOENT)
        return 0;
    /* The task had no more rights there. */
    if (result == -EACCES || result == -EPERM || result == -EROFS || result == -EBUSY)
        return git_note(sweeper->notes, "%s should be set aside, since %s: %s", path, why,
                        error_message());
    TRY(result);
    sweeper->changed = true;
    return git_note(sweeper->notes, "%s is set aside as %s, since %s", path,
                    text_is(near, path) ? path_name(aside) : aside, why);
}

/* The innermost of the roots and the skipped paths decides. */
bool sweeper_reaches(const struct sweeper *sweeper, const char *path)
{
    size_t root = 0, skipped = 0;

    VEC_EACH (each, &sweeper->job->lists[JOB_ROOTS])
        if (strlen(*each) > root && path_within(path, *each))
            root = strlen(*each);
    VEC_EACH (each, &sweeper->skipped)
        if (strlen(*each) > skipped && path_within(path, *each))
            skipped = strlen(*each);
    return root > skipped;
}

/* A mount goes when the host replaces what it lies on, and the task can then write there. */
static int skip_if_covered(struct sweeper *sweeper, const char *path, bool by_path)
{
    struct statx status = {0};
    int doubted = 0;

    if (looked_at(path, statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME,
                              &status)) < 0 &&
        !by_path)
        return 0;
    if (!by_path)
        TRY(doubted = sweeper_doubts(
                sweeper,
                arena_printf(sweeper->arena, "mount %" PRIu64 " %" PRIu64 ".%u %s",
                             (uint64_t)status.stx_ino, (uint64_t)status.stx_btime.tv_sec,
                             status.stx_btime.tv_nsec, path),
                NULL));
    return doubted ? 0 : VEC_PUSH(sweeper->arena, &sweeper->skipped, path);
}

static int find_skipped(struct sweeper *sweeper)
{
    const strings *lists = sweeper->job->lists;

    VEC_EACH (path, &lists[JOB_VIEWS])
        TRY(skip_if_covered(sweeper, *path, false));
    VEC_EACH (path, &lists[JOB_FIXED])
        TRY(skip_if_covered(sweeper, *path, lists[JOB_BY_PATH].count));
    strings_sort(&sweeper->skipped);
    return 0;
}

/* A file is known by its content, so that a new work tree may have the same hooks as the old. */
static int check_file(struct sweeper *sweeper, const char *scope, const char *path)
{
    SCOPED_ARENA scratch = {0};
    char digest[GIT_HEX_SIZE], target[PATH_MAX] = "";
    bool reached = sweeper_reaches(sweeper, path);
    struct stat status;
    struct blob content;

    if ((!reached && sweeper->notes) || looked_at(path, lstat(path, &status)) < 0 ||
        S_ISDIR(status.st_mode))
        return 0;
    if (S_ISLNK(status.st_mode) && looked_at(path, (int)readlink(path, target, PATH_MAX - 1)) > 0)
        content = blob_of(target);
    else if (!S_ISREG(status.st_mode) ||
             git_file_read(&scratch, AT_FDCWD, path, &content, NULL) < 0)
        content = (struct blob){(const char *)&status.st_ctim, sizeof(status.st_ctim)};
    git_digest(content, digest);
    int doubted = sweeper_doubts(sweeper,
                                 arena_printf(&scratch, "file %s %o %s/%s", digest,
                                              status.st_mode & (S_IFMT | S_IXUSR), scope ?: path,
                                              path_name(path)),
                                 reached ? &status : NULL);
    return doubted > 0 ? sweeper_set_aside(sweeper, path, path, RUNS) : doubted;
}

static int check_programs(struct sweeper *sweeper, struct git_programs *programs,
                          const char *common)
{
    VEC_EACH (program, &programs->found) {
        const char *scope = program->relative ? common : NULL;
        struct location found = {0};

        /* A symlink that leads nowhere yet is judged too. */
        if (locate(sweeper->arena, program->path, NULL, &found) < 0)
            found.path = program->path;
        VEC_EACH (link, &found.links)
            TRY(check_file(sweeper, scope, link->path));
        if (path_within_any(found.path, &sweeper->job->lists[JOB_ROOTS]))
            TRY(check_file(sweeper, scope, found.path));
    }
    programs->found.count = 0;
    return 0;
}

static int check_repositories(struct sweeper *sweeper, const git_repositories *all)
{
    const strings *user = &sweeper->job->lists[JOB_USER];
    struct git_programs programs = {.arena = sweeper->arena,
                                    .home = user->count > 3 ? user->at[3] : "/"};

    TRY(git_programs_of_user(&programs, &sweeper->job->lists[JOB_USER_FILES]));
    TRY(check_programs(sweeper, &programs, NULL));
    VEC_EACH (repository, all) {
        if (sweeper->changed)
            break;
        TRY(git_programs_of(&programs, repository));
        TRY(check_programs(sweeper, &programs, repository->common));
    }
    return 0;
}

static int add_repository(struct sweeper *sweeper, const char *gitdir, const char *work_tree,
                          git_repositories *all)
{
    struct git_repository repository;

    if (sweeper_reaches(sweeper, gitdir))
        TRY(sweep_gitdir(sweeper, gitdir));
    TRY(git_describe(sweeper->arena, gitdir, &repository));
    if (repository.work_tree || !work_tree)
        TRY(VEC_PUSH(sweeper->arena, all, repository));
    if (!work_tree || text_is(work_tree, repository.work_tree ?: ""))
        return 0;
    repository.work_tree = work_tree;
    return VEC_PUSH(sweeper->arena, all, repository);
}

static int set_aside_deep(struct sweeper *sweeper, const char *folder, const char *name)
{
    const char *path = path_join(sweeper->arena, folder, name);
    struct stat status;

    NEED(path);
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_PATH | O_NOFOLLOW);
    if (fd < 0 || looked_at(path, fstat(fd, &status)) < 0 || !sweeper_reaches(sweeper, path))
        return 0;
    int doubted = sweeper_doubts(sweeper, git_stamp(sweeper->arena, path, &status), &status);
    return doubted > 0 ? sweeper_set_aside(sweeper, path, path, "it lies too deep to be checked")
                       : doubted;
}

static bool is_recent(const struct sweeper *sweeper, const char *path)
{
    uint64_t since =
        git_job_number(sweeper->job, JOB_SINCE) ?: git_job_number(sweeper->job, JOB_STARTED);
    struct stat status;

    return sweeper->notes && sweeper_reaches(sweeper, path) &&
           looked_at(path, lstat(path, &status)) == 0 && nanoseconds(status.st_ctim) >= since;
}

static bool lies_in_view(const char *path)
{
    char name[NAME_MAX + 1];

    for (size_t length; (length = path_next(&path)); path += length) {
        snprintf(name, sizeof(name), "%.*s", (int)length, path);
        if (git_is_view_name(name) && text_after(path + length, "/" GIT_VIEW))
            return true;
    }
    return false;
}

/* A new .git may lead only to a gitdir that is swept too, or that the task saw through a view. */
static int take_work_tree(struct sweeper *sweeper, const char *folder, git_repositories *all)
{
    const char *own = path_join(sweeper->arena, folder, ".git");
    struct location gitdir;

    NEED(own);
    if (strlen(folder) > PATH_LENGTH_MAX)
        return set_aside_deep(sweeper, folder, ".git");
    TRY(git_find_gitdir(sweeper->arena, folder, &gitdir));
    bool is_own = gitdir.path && text_is(gitdir.path, own);
    bool sound = gitdir.path && S_ISDIR(gitdir.type) &&
                 strlen(gitdir.path) <= PATH_LENGTH_MAX + 8 &&
                 (is_own || git_has_shape(gitdir.path));
    if ((!sound || !path_within_any(gitdir.path, &sweeper->job->lists[JOB_ROOTS]) ||
         lies_in_view(gitdir.path)) &&
        is_recent(sweeper, own))
        TRY(sweeper_set_aside(sweeper, own, own,
                              "it leads to no repository that could be checked"));
    return sound ? add_repository(sweeper, gitdir.path, folder, all) : 0;
}

static int sweep_once(struct sweeper *sweeper)
{
    const strings *roots = &sweeper->job->lists[JOB_ROOTS];
    SCOPED(git_survey_close)
    struct git_survey survey = {sweeper->arena, &sweeper->skipped, sweeper->settings, roots,
                                .started =
                                    sweeper->notes ? git_job_number(sweeper->job, JOB_STARTED) : 0};
    git_repositories all = {0};
    strings tops = {0};
    const char *above;

    VEC_EACH (root, roots) {
        NEED(above = path_parent(sweeper->arena, *root));
        TRY(VEC_PUSH(sweeper->arena, &survey.with_setting, *root));
        if (!sweeper_reaches(sweeper, *root) || strings_have(&tops, *root))
            continue;
        if (text_is(*root, "/") || !sweeper_reaches(sweeper, above))
            TRY(VEC_PUSH(sweeper->arena, &tops, *root));
        /* The repository around a root may have its hooks in it. */
        TRY(git_find_work_tree(sweeper->arena, above, &above));
        if (above && !strings_have(&survey.with_git, above))
            TRY(VEC_PUSH(sweeper->arena, &survey.with_git, above));
    }
    TRY(git_survey(&survey, &tops));
    VEC_EACH (folder, &survey.with_git)
        TRY(take_work_tree(sweeper, *folder, &all));
    VEC_EACH (folder, &survey.with_head) {
        if (strlen(*folder) > PATH_LENGTH_MAX)
            TRY(set_aside_deep(sweeper, *folder, "HEAD"));
        else if (git_has_shape(*folder))
            TRY(add_repository(sweeper, *folder, NULL, &all));
    }
    /* Until the settings are clean, what they name says nothing. */
    if (!sweeper->changed)
        TRY(check_repositories(sweeper, &all));
    return sweeper->changed ? 0 : sweep_host_settings(sweeper, &survey.with_setting);
}

/* Each change can give something else another meaning, so it goes on until there is none. */
static int sweep(struct git_job *job, struct git_notes *notes)
{
    struct host_settings settings = {.patterns = job->lists[JOB_PATTERNS],
                                     .passed_over = job->lists[JOB_PASSED_OVER]};

    host_settings_index(&settings);
    for (bool again = true; again;) {
        SCOPED_ARENA arena = {0};
        struct sweeper sweeper = {
            .arena = &arena, .job = job, .notes = notes, .settings = &settings};

        VEC_EACH (mark, &job->lists[JOB_TRUSTED])
            TRY(name_index_add(&arena, &sweeper.trusted, blob_of(*mark)));
        TRY(UNLESS_SHORT(find_skipped(&sweeper) ?: sweep_once(&sweeper)));
        again = sweeper.changed;
    }
    return 0;
}

int git_sweep_prepare(struct git_job *job)
{
    return sweep(job, NULL);
}

int git_sweep(struct git_job *job, struct git_notes *notes)
{
    int result = sweep(job, notes);

    return result < 0
               ? fail_within(result, "cannot make sure that the task left the host nothing to run")
               : 0;
}

int git_sweep_begin(struct git_job *job, const struct caller *caller, const char *id,
                    const strings *roots)
{
    TRY(git_job_begin(job, id, caller));
    job->lists[JOB_ROOTS] = *roots;
    return git_sweep_prepare(job);
}

int git_sweep_end(struct git_job *job, int result)
{
    const char *why = result < 0 ? arena_strdup(job->arena, error_message()) : NULL;
    struct git_notes notes = {.arena = job->arena};
    int swept = git_sweep(job, &notes);

    git_notes_say(&notes, 0);
    TRY(swept);
    return result < 0 ? fail(-result, "%s", why ?: "out of memory") : result;
}
