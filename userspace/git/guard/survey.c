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
#include "git/repository.h"

/* Git reaches no further: the path of a work tree, and then that of a gitlink in it. */
#define REACH ((size_t)2 * PATH_MAX)

struct survey_walk {
    struct git_survey *survey;
    strings waiting;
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
        !survey->forces_since ||
        (!(status->st_mode & S_IXUSR) && nanoseconds(status->st_ctim) < survey->forces_since))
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

/* Most files lie in folders that have no folder, and two lookups cost less than a listing. */
static int look_into_leaf(struct git_survey *survey, int parent, const char *path)
{
    static const char *const names[] = {".git", "HEAD"};
    char below[NAME_MAX + 8];
    struct stat status;

    ARRAY_EACH (name, names) {
        snprintf(below, sizeof(below), "%.*s/%s", NAME_MAX, path_name(path), *name);
        if (looked_at(path, fstatat(parent, below, &status, AT_SYMLINK_NOFOLLOW)) == 0)
            TRY(note_name(survey, path, *name));
    }
    return 0;
}

static int take_folder(struct survey_walk *walk, int parent, const char *name, const char *path)
{
    struct git_survey *survey = walk->survey;
    struct stat status;

    if (strlen(path) > REACH || strings_sorted_have(survey->skipped, path) ||
        looked_at(path, fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)) <
            0 ||
        !S_ISDIR(status.st_mode) || git_is_live_view(parent, name))
        return 0;
    TRY(open_up(survey, path, &status));
    if (parent != AT_FDCWD && status.st_nlink == 2 && status.st_dev == walk->device &&
        walk->counts_folders)
        return look_into_leaf(survey, parent, path);
    return VEC_PUSH(survey->arena, &walk->waiting, path);
}

static int list(struct survey_walk *walk, const char *path)
{
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    struct statfs system;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return 0;
    if (status.st_dev != walk->device)
        walk->counts_folders = fstatfs(fd, &system) == 0 &&
                               (system.f_type == EXT4_SUPER_MAGIC ||
                                system.f_type == XFS_SUPER_MAGIC || system.f_type == TMPFS_MAGIC);
    walk->device = status.st_dev;
    SCOPED_DIR *dir = fdopendir(fd);
    if (!dir)
        return fail_errno("cannot list %s", path);
    fd_take(&fd);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        TRY(note_name(walk->survey, path, entry->d_name));
        if (!S_ISDIR(dir_entry_type(dir, entry)))
            continue;
        const char *below = path_join(walk->survey->arena, path, entry->d_name);
        NEED(below);
        TRY(take_folder(walk, dirfd(dir), entry->d_name, below));
    }
    return 0;
}

int git_survey(struct git_survey *survey, const strings *roots)
{
    struct survey_walk walk = {.survey = survey};

    VEC_EACH (root, roots)
        TRY(take_folder(&walk, AT_FDCWD, *root, *root));
    while (walk.waiting.count)
        TRY(list(&walk, walk.waiting.at[--walk.waiting.count]));
    return 0;
}
