#include "git/guard/survey.h"

#include <limits.h>
#include <linux/magic.h>
#include <strings.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "base/thread.h"
#include "git/repository.h"

/* Git reaches no further: the path of a work tree, and then that of a gitlink in it. */
#define REACH ((size_t)2 * PATH_MAX)
#define SHARED_FROM 8

struct waiting_folder {
    const char *path;
    bool is_new; /* it, or a folder between it and the root, may have been changed or moved */
};

struct survey_walk {
    struct git_survey *survey;
    VEC(struct waiting_folder) waiting;
    bool may_hold_gitdirs; /* of the folder that is being listed */
    dev_t device;
    bool counts_folders; /* on that device, a folder with two links has no folder in it */
};

static int set_mode(const char *path, mode_t mode)
{
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    char handle[32];

    snprintf(handle, sizeof(handle), "/proc/self/fd/%d", fd);
    return fd < 0 ? -1 : chmod(handle, mode & ALLPERMS);
}

/* Git can pass through a folder that cannot be listed, and its owner can open any again. */
static int open_up(struct git_survey *survey, const char *path, const struct stat *status)
{
    if ((status->st_mode & 0500) == 0500 || status->st_uid != geteuid() || geteuid() == 0 ||
        !survey->started ||
        (!(status->st_mode & S_IXUSR) && nanoseconds(status->st_ctim) < survey->started))
        return 0;
    if (set_mode(path, status->st_mode | 0500) < 0)
        return errno == EROFS ? 0 : fail_errno("cannot look into %s", path);
    return VEC_PUSH(survey->arena, &survey->opened, (struct opened_folder){path, status->st_mode});
}

void git_survey_close(struct git_survey *survey)
{
    for (; survey->opened.count; survey->opened.count--)
        set_mode(survey->opened.at[survey->opened.count - 1].path,
                 survey->opened.at[survey->opened.count - 1].mode);
}

static int note_name(struct git_survey *survey, const char *folder, const char *name)
{
    if (strcasecmp(name, ".git") == 0)
        return VEC_PUSH(survey->arena, &survey->with_git, folder);
    return strcasecmp(name, "HEAD") == 0 ? VEC_PUSH(survey->arena, &survey->with_head, folder) : 0;
}

static bool may_hold_settings(const struct git_survey *survey, const char *folder)
{
    return survey->settings->patterns.count &&
           host_settings_reach(survey->settings, survey->roots, folder);
}

/*
 * Most files lie in folders that have no folder, and a lookup costs less than a listing. A gitdir
 * there is a linked work tree's, so it is in worktrees/ unless the task has made or moved it.
 */
static int look_into_leaf(struct git_survey *survey, int parent, const char *path,
                          bool may_be_gitdir)
{
    static const char *const names[] = {".git", "HEAD"};
    char below[NAME_MAX + 8];
    struct stat status;

    for (size_t i = 0; survey->started && i <= may_be_gitdir; i++) {
        snprintf(below, sizeof(below), "%.*s/%s", NAME_MAX, path_name(path), names[i]);
        if (looked_at(path, fstatat(parent, below, &status, AT_SYMLINK_NOFOLLOW)) == 0)
            TRY(note_name(survey, path, names[i]));
    }
    return 0;
}

static int take_folder(struct survey_walk *walk, int parent, const char *name,
                       struct waiting_folder folder)
{
    struct git_survey *survey = walk->survey;
    const char *path = folder.path;
    struct stat status;

    if (strlen(path) > REACH || strings_sorted_have(survey->skipped, path) ||
        looked_at(path, fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)) <
            0 ||
        !S_ISDIR(status.st_mode) || git_is_live_view(parent, name))
        return 0;
    TRY(open_up(survey, path, &status));
    folder.is_new |= parent != AT_FDCWD && (nanoseconds(status.st_ctim) >= survey->started ||
                                            (status.st_mode & 0500) != 0500);
    if (parent != AT_FDCWD && status.st_nlink == 2 && status.st_dev == walk->device &&
        walk->counts_folders && !(folder.is_new && may_hold_settings(survey, path)))
        return look_into_leaf(survey, parent, path,
                              walk->may_hold_gitdirs ||
                                  nanoseconds(status.st_ctim) >= survey->started);
    return VEC_PUSH(survey->arena, &walk->waiting, folder);
}

static int list(struct survey_walk *walk, struct waiting_folder folder)
{
    const char *path = folder.path;
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    struct statfs system;
    struct stat status;

    if (fd < 0 || looked_at(path, fstat(fd, &status)) < 0)
        return 0;
    if (status.st_dev != walk->device)
        walk->counts_folders = fstatfs(fd, &system) == 0 &&
                               (system.f_type == EXT4_SUPER_MAGIC ||
                                system.f_type == XFS_SUPER_MAGIC || system.f_type == TMPFS_MAGIC);
    walk->device = status.st_dev;
    walk->may_hold_gitdirs = text_is(path_name(path), "worktrees") ||
                             nanoseconds(status.st_ctim) >= walk->survey->started;
    SCOPED_DIR *dir = fdopendir(fd);
    if (!dir)
        return fail_errno("cannot list %s", path);
    fd_take(&fd);
    bool has_settings = may_hold_settings(walk->survey, path);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        TRY(note_name(walk->survey, path, entry->d_name));
        bool starts = has_settings && host_settings_start_at(walk->survey->settings, entry->d_name);
        bool is_folder = S_ISDIR(dir_entry_type(dir, entry));
        if (!starts && !is_folder)
            continue;
        const char *below = path_join(walk->survey->arena, path, entry->d_name);
        NEED(below);
        if (starts)
            TRY(VEC_PUSH(walk->survey->arena, &walk->survey->with_setting, below));
        if (is_folder)
            TRY(take_folder(walk, dirfd(dir), entry->d_name,
                            (struct waiting_folder){below, folder.is_new}));
    }
    return 0;
}

static int list_all(struct survey_walk *walk, size_t waiting_max)
{
    while (walk->waiting.count && walk->waiting.count < waiting_max)
        TRY(list(walk, walk->waiting.at[--walk->waiting.count]));
    return 0;
}

static int list_rest(void *walk)
{
    return UNLESS_SHORT(list_all(walk, SIZE_MAX));
}

static int take_found(struct arena *arena, const strings *found, strings *all)
{
    VEC_EACH (path, found) {
        const char *copy = arena_strdup(arena, *path);

        NEED(copy);
        TRY(VEC_PUSH(arena, all, copy));
    }
    return 0;
}

/* A large tree is shared with a second thread, since the user is waiting. */
int git_survey(struct git_survey *survey, const strings *roots)
{
    SCOPED_ARENA arena = {0};
    struct git_survey half = {&arena, survey->skipped, survey->settings, survey->roots,
                              .started = survey->started};
    struct survey_walk walk = {.survey = survey}, other = {.survey = &half};
    struct side_thread thread = {0};

    VEC_EACH (root, roots)
        TRY(take_folder(&walk, AT_FDCWD, *root, (struct waiting_folder){*root, false}));
    TRY(list_all(&walk, SHARED_FROM));
    size_t count = walk.waiting.count;
    walk.waiting.count = 0;
    for (size_t i = 0; i < count; i++)
        TRY(VEC_PUSH(&arena, i % 2 ? &other.waiting : &walk.waiting, walk.waiting.at[i]));
    int result = count && side_thread_start(&thread, list_rest, &other) < 0 ? list_rest(&other) : 0;
    result = side_thread_join(&thread, result ?: list_rest(&walk));
    VEC_EACH (opened, &half.opened) {
        NEED(opened->path = arena_strdup(survey->arena, opened->path));
        TRY(VEC_PUSH(survey->arena, &survey->opened, *opened));
    }
    TRY(result);
    TRY(take_found(survey->arena, &half.with_git, &survey->with_git));
    TRY(take_found(survey->arena, &half.with_setting, &survey->with_setting));
    return take_found(survey->arena, &half.with_head, &survey->with_head);
}
