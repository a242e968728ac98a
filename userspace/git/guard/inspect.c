/* The sweep of one gitdir that the task could write directly. */
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/id_map.h"
#include "enforce/leftovers.h"
#include "git/guard/objects.h"
#include "git/guard/store.h"
#include "git/guard/sweeper.h"
#include "git/hash.h"

#define NAME_LENGTH_MAX 900
#define ALTERNATES "objects/info/alternates"
/* Git reads remotes from the first two, and the rest are its own. */
#define KNOWN_FOLDERS "branches remotes " GIT_CARRIED_FOLDERS " " GIT_STORE_FOLDERS

struct gitdir_sweep {
    struct sweeper *sweeper;
    struct git_context context;
    int gitdir;
};

const char *git_stamp(struct arena *arena, const char *path, const struct stat *status)
{
    struct timespec changed = S_ISDIR(status->st_mode) ? (struct timespec){0} : status->st_ctim;

    return arena_printf(arena, "%ju %jd.%ld %s", (uintmax_t)status->st_ino,
                        (intmax_t)changed.tv_sec, changed.tv_nsec, path);
}

static struct blob earlier_config(const struct git_job *job, const char *path)
{
    const strings *configs = &job->lists[JOB_CONFIGS];

    for (size_t i = 0; i + 1 < configs->count; i += 2)
        if (text_is(configs->at[i], path))
            return blob_of(configs->at[i + 1]);
    return (struct blob){0};
}

static int remember_config(struct gitdir_sweep *sweep, const char *name, const char *path)
{
    struct git_job *job = sweep->sweeper->job;
    struct blob text;

    if (git_file_read(sweep->context.arena, sweep->gitdir, name, &text, NULL) < 0 ||
        git_config_parse(sweep->context.arena, text, &(git_settings){0}) < 0)
        return 0;
    return git_job_add(job, JOB_CONFIGS, "%s", path)
               ?: git_job_add(job, JOB_CONFIGS, "%s", text.data);
}

/* What it held is kept beside it, since the user may have written some of it. */
static int replace(struct gitdir_sweep *sweep, const char *path, struct git_file file,
                   const char *why)
{
    struct sweeper *sweeper = sweep->sweeper;
    const char *above = path_parent(sweeper->arena, path);
    /* Further down, git could take any name for that of a branch or a remote. */
    const char *near = path_join(sweeper->arena, sweep->context.gitdir, path_name(path));

    NEED(above && near);
    SCOPED_FD folder = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    TRY(folder);
    if (why || unlinkat(folder, path_name(path), 0) < 0)
        TRY(sweeper_set_aside(sweeper, path, near, why ?: "it has another name too"));
    if (!file.content.data || entry_exists(folder, path_name(path)))
        return 0;
    TRY(git_file_create(folder, path_name(path), &file));
    return git_note_dropped(sweeper->notes, path, &sweep->context.dropped);
}

static int check_content(struct gitdir_sweep *sweep, const char *name, const char *path,
                         const struct stat *status)
{
    SCOPED_ARENA scratch = {0};
    struct git_context *context = &sweep->context;
    struct blob earlier = earlier_config(sweep->sweeper->job, path), found = {0};
    struct git_file file = {.mode = status->st_mode, .modified = status->st_mtim};

    context->dropped.count = 0;
    int result = git_file_read(&scratch, sweep->gitdir, name, &found, NULL)
                     ?: git_admit(context, name, (struct git_versions){earlier, earlier, found},
                                  &file.content);
    if (result < 0 && is_shortage(-result))
        return result;
    if (result < 0)
        return replace(sweep, path, (struct git_file){.content = earlier, .mode = 0600},
                       error_message());
    if (context->dropped.count)
        return replace(sweep, path, file, "it could make git run a program");
    /* Through another name, a task that has no rights here could change it later. */
    if (git_part_of(name) == PART_CONFIG)
        file.content = found;
    return status->st_nlink > 1 || !blob_is(file.content, found) ? replace(sweep, path, file, NULL)
                                                                 : 0;
}

static int check_alternates(struct gitdir_sweep *sweep)
{
    struct git_context *context = &sweep->context;
    struct blob text;

    if (!sweep->sweeper->notes ||
        git_file_read(context->arena, sweep->gitdir, ALTERNATES, &text, NULL) < 0)
        return 0;
    TRY(git_objects_dissociate(context->arena, sweep->sweeper->job, context->gitdir, text));
    return 0;
}

static int check_entry(struct gitdir_sweep *sweep, const char *name)
{
    struct sweeper *sweeper = sweep->sweeper;
    const char *path = path_join(sweeper->arena, sweep->context.gitdir, name), *stamp;
    enum git_part part = git_part_of(name);
    struct stat status;

    NEED(path);
    if (looked_at(path, fstatat(sweep->gitdir, name, &status, AT_SYMLINK_NOFOLLOW)) < 0 ||
        !sweeper_reaches(sweeper, path))
        return 0;
    /* The same index has other paths in it if names of objects have another length. */
    NEED(stamp = git_stamp(sweeper->arena, path, &status));
    NEED(stamp = arena_printf(sweeper->arena, "%zu %s", sweep->context.hash_size, stamp));
    size_t known = sweeper->job->lists[JOB_TRUSTED].count;
    int doubted = sweeper_doubts(sweeper, stamp, &status);
    if (part == PART_CONFIG && sweeper->job->lists[JOB_TRUSTED].count > known)
        return remember_config(sweep, name, path);
    if (doubted <= 0)
        return doubted;
    if (S_ISREG(status.st_mode) && (part != PART_UNKNOWN || status.st_size <= GIT_HEX_SIZE))
        return check_content(sweep, name, path, &status);
    return replace(sweep, path, (struct git_file){.content = earlier_config(sweeper->job, path)},
                   "it is not known to be harmless");
}

/* A work tree may be kept in a bare repository's folder. */
static bool is_passed_over(int folder, const char *name, const char *path, mode_t type)
{
    char below[NAME_MAX + 8];

    if (leftover_is_set_aside(name) && !strchr(path, '/'))
        return true;
    if (!S_ISDIR(type))
        return S_ISREG(type) && git_part_is_inert(git_part_of(path));
    snprintf(below, sizeof(below), "%s/.git", name);
    if (!strchr(path, '/'))
        return text_is(name, "hooks") || git_is_live_view(folder, name) ||
               (!text_has_word(KNOWN_FOLDERS, ' ', name) && !git_is_view_name(name) &&
                entry_exists(folder, below));
    return text_after(path, "objects/") == path + strlen(path) - 2 && strspn(name, GIT_HEX) == 2;
}

static bool is_entered(const char *path, mode_t type)
{
    return S_ISDIR(type) && strlen(path) < NAME_LENGTH_MAX &&
           (strchr(path, '/') || text_has_word(KNOWN_FOLDERS, ' ', path));
}

static int check_folder(struct gitdir_sweep *sweep, const char *path)
{
    struct arena *arena = sweep->context.arena;
    SCOPED_FD fd = open_exact(sweep->gitdir, *path ? path : ".", O_PATH | O_DIRECTORY);
    SCOPED_DIR *dir = fd < 0 ? NULL : dir_open(fd, ".");
    strings folders = {0}, others = {0};

    if (dir && (text_after(path, "modules/") || text_after(path, "worktrees/")) &&
        entry_exists(fd, "HEAD")) {
        NEED(path = path_join(arena, sweep->context.gitdir, path));
        return sweep_gitdir(sweep->sweeper, path);
    }
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *below = arena_printf(arena, "%s%s%s", path, *path ? "/" : "", entry->d_name);
        mode_t type = dir_entry_type(dir, entry);

        NEED(below);
        if (!is_passed_over(fd, entry->d_name, below, type))
            TRY(VEC_PUSH(arena, is_entered(below, type) ? &folders : &others, below));
    }
    dir_close(&dir);
    fd_close(&fd);
    VEC_EACH (name, &others)
        TRY(check_entry(sweep, *name));
    VEC_EACH (name, &folders)
        TRY(check_folder(sweep, *name));
    return 0;
}

static bool holds_other_things(int gitdir)
{
    SCOPED_DIR *dir = dir_open(gitdir, ".");

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        mode_t type = dir_entry_type(dir, entry);

        if (!is_passed_over(gitdir, entry->d_name, entry->d_name, type) &&
            !is_entered(entry->d_name, type) && git_part_of(entry->d_name) == PART_UNKNOWN)
            return true;
    }
    return false;
}

/* Root's sandbox has none of root's power over other users' folders. */
static bool could_be_written(const struct stat *status)
{
    return status->st_uid == geteuid() || status->st_uid >= SANDBOX_UID_FIRST ||
           status->st_mode & (geteuid() ? 022 : 002);
}

int sweep_gitdir(struct sweeper *sweeper, const char *gitdir)
{
    size_t count = sweeper->inspected.count;
    struct git_repository repository;
    struct stat status;
    int is_new;

    TRY(name_index_add(sweeper->arena, &sweeper->inspected, blob_of(gitdir)));
    SCOPED_FD fd = open_exact(AT_FDCWD, gitdir, O_PATH | O_DIRECTORY);
    if (sweeper->inspected.count == count || fd < 0 || looked_at(gitdir, fstat(fd, &status)) < 0 ||
        !could_be_written(&status))
        return 0;
    TRY(is_new = sweeper_doubts(sweeper, git_stamp(sweeper->arena, gitdir, &status), &status));
    /* A folder of the user's that the task has only given the shape loses just that. */
    if (is_new && !text_has_word(gitdir, '/', ".git") && holds_other_things(fd)) {
        NEED(gitdir = path_join(sweeper->arena, gitdir, "HEAD"));
        return sweeper_set_aside(sweeper, gitdir, gitdir,
                                 "git would take its folder for a repository");
    }
    TRY(git_describe(sweeper->arena, gitdir, &repository));
    git_settings settings = git_settings_at(sweeper->arena, repository.common, "config");
    struct gitdir_sweep sweep = {sweeper,
                                 {.arena = sweeper->arena,
                                  .gitdir = gitdir,
                                  .roots = &sweeper->job->lists[JOB_ROOTS],
                                  .hash_size = git_hash_size(&settings)},
                                 fd};
    TRY(check_folder(&sweep, ""));
    return check_alternates(&sweep);
}
