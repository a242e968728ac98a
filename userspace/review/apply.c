/*
 * Applies the changes to the host. Each change is one atomic step, and records the old and the new
 * version, so an interrupted apply needs no log: the next one sees what is left. Files are written
 * before any is deleted, and the review is removed, or left with the rest, only when all is on
 * disk.
 */
#include <signal.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "review/content.h"
#include "review/store.h"

struct applier {
    struct review *review;
    char spare[32];           /* the name of a file between its being written and renamed */
    struct timespec times[2]; /* one time for all files, so that their order does not show */
};

typedef int step(struct applier *applier, struct change *change, int folder);

static void name_spare(const struct review *review, char name[32])
{
    snprintf(name, 32, ".bailey-%s", review->id);
}

static bool on_one_mount(int one, int other)
{
    struct statx first, second;

    return statx(one, "", AT_EMPTY_PATH, STATX_MNT_ID, &first) == 0 &&
           statx(other, "", AT_EMPTY_PATH, STATX_MNT_ID, &second) == 0 &&
           first.stx_mnt_id == second.stx_mnt_id;
}

static int recheck(const struct applier *applier, struct change *change, int folder)
{
    TRY(review_inspect_one(applier->review, change, folder));
    return change->conflict ? fail(EEXIST, "%s", change->conflict) : 0;
}

static int fill(const struct applier *applier, const struct change *change, int folder, int fd)
{
    SCOPED_FD source = store_open_content(applier->review, &change->after);
    char digest[DIGEST_LENGTH + 1];
    struct stat old;

    TRY(source);
    TRY(content_read(source, fd, digest));
    if (!text_is(digest, change->after.content))
        return fail(EIO, "the review's copy of it is damaged");
    bool replaces = fstatat(folder, path_name(change->path), &old, AT_SYMLINK_NOFOLLOW) == 0;
    /* The group is kept where the caller is in it. */
    if (replaces && fchown(fd, -1, old.st_gid) < 0 && errno != EPERM && errno != EINVAL)
        return fail_errno("cannot keep its group");
    if (fchmod(fd, change->after.mode & ACCESSPERMS) < 0 || futimens(fd, applier->times) < 0 ||
        (replaces && fsync(fd) < 0))
        return fail_errno("cannot write it");
    return 0;
}

/* The file is created in its final folder, so that it inherits what any new file there would. */
static int write_spare(const struct applier *applier, const struct change *change, int folder,
                       int *place)
{
    SCOPED_FD fd = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    bool unnamed = fd >= 0;
    char handle[32];

    if (!unnamed && errno == EOPNOTSUPP)
        fd = openat(*place, applier->spare, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno("cannot write in its folder");
    TRY(fill(applier, change, folder, fd));
    snprintf(handle, sizeof(handle), "/proc/self/fd/%d", fd);
    if (!unnamed || linkat(AT_FDCWD, handle, *place, applier->spare, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    /* Project quotas and subvolumes divide a mount too. */
    if (errno == EXDEV &&
        linkat(AT_FDCWD, handle, *place = folder, applier->spare, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    return fail_errno("cannot write it");
}

static int replace(struct applier *applier, struct change *change, int folder, int *place)
{
    if (S_ISREG(change->after.mode))
        TRY(write_spare(applier, change, folder, place));
    else if (symlinkat(change->after.content, *place, applier->spare) < 0)
        return fail_errno("cannot make the symlink");
    TRY(recheck(applier, change, folder));
    if (renameat(*place, applier->spare, folder, path_name(change->path)) == 0)
        return 0;
    if (errno != EXDEV || *place == folder)
        return fail_errno("cannot put it in place");
    unlinkat(*place, applier->spare, 0);
    *place = folder;
    return replace(applier, change, folder, place);
}

/* Where possible the temporary name is in the store, so that the user's folder never has it. */
static int put_file(struct applier *applier, struct change *change, int folder)
{
    int place = on_one_mount(applier->review->fd, folder) ? applier->review->fd : folder;
    sigset_t all, before;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int result = replace(applier, change, folder, &place);
    if (result < 0)
        unlinkat(place, applier->spare, 0);
    sigprocmask(SIG_SETMASK, &before, NULL);
    change->done = result == 0;
    return result;
}

/* A folder keeps the setgid bit that it has or inherits. */
static int set_folder_mode(int parent, const char *name, mode_t keep, mode_t add)
{
    SCOPED_FD fd = open_exact(parent, name, O_PATH | O_DIRECTORY);
    struct stat status;
    char handle[32];

    TRY(fd);
    snprintf(handle, sizeof(handle), "/proc/self/fd/%d", fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at it");
    mode_t mode = (status.st_mode & (keep | S_ISGID)) | (add & ALLPERMS);
    if (mode != (status.st_mode & ALLPERMS) && chmod(handle, mode) < 0)
        return fail_errno("cannot set its mode");
    return 0;
}

static int open_up(struct applier *applier, struct change *change, int folder)
{
    (void)applier;
    if (!S_ISDIR(change->before.mode) || (change->done && !S_ISDIR(change->after.mode)))
        return 0;
    int result =
        folder < 0 ? folder : set_folder_mode(folder, path_name(change->path), ALLPERMS, S_IRWXU);
    return result == -ENOENT ? 0 : result;
}

static int make(struct applier *applier, struct change *change, int folder)
{
    const char *name = path_name(change->path);

    if (!change->after.mode || (change->done && !S_ISDIR(change->after.mode)))
        return 0;
    TRY(folder);
    if (!S_ISDIR(change->after.mode))
        return put_file(applier, change, folder);
    if (mkdirat(folder, name, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder");
    return set_folder_mode(folder, name, ALLPERMS, S_IRWXU);
}

static bool swaps_kind(const struct change *change)
{
    return change->before.mode && change->after.mode &&
           S_ISDIR(change->before.mode) != S_ISDIR(change->after.mode);
}

/* What takes the place of another kind of thing, or lies below that, waits for the deletions. */
static int make_unless_blocked(struct applier *applier, struct change *change, int folder)
{
    return swaps_kind(change) || folder < 0 ? 0 : make(applier, change, folder);
}

static int take_away(struct applier *applier, struct change *change, int folder)
{
    const char *name = path_name(change->path);

    if (change->done || (change->after.mode && !swaps_kind(change)))
        return 0;
    TRY(recheck(applier, change, folder));
    if (change->done || unlinkat(folder, name, S_ISDIR(change->before.mode) * AT_REMOVEDIR) == 0)
        return 0;
    /* An earlier apply has got further. */
    if (errno == ENOENT || (errno == EISDIR && change->after.mode))
        return 0;
    return fail_errno("cannot delete it");
}

static int close_up(struct applier *applier, struct change *change, int folder)
{
    (void)applier;
    /* An earlier apply has set the mode of a folder above, so it has finished this one too. */
    if (!S_ISDIR(change->after.mode) || folder == -EACCES)
        return 0;
    TRY(folder);
    int result = set_folder_mode(folder, path_name(change->path), 0, change->after.mode);
    return result == -EACCES ? 0 : result;
}

static int pass(struct applier *applier, step *take, bool backwards)
{
    const struct review *review = applier->review;

    for (size_t i = 0, count = review->changes.count; i < count; i++) {
        struct change *change = &review->changes.at[backwards ? count - 1 - i : i];

        if (change->withheld || change->deferred)
            continue;
        SCOPED_FD folder = change_open_folder(change);
        int result = take(applier, change, folder);
        if (result < 0)
            return fail_within(result, "%s", change->path);
    }
    return 0;
}

static int flush_roots(const struct review *review)
{
    VEC_EACH (root, &review->roots) {
        SCOPED_FD fd = open_exact(AT_FDCWD, *root, O_RDONLY | O_NONBLOCK);

        if (fd >= 0 && syncfs(fd) < 0)
            return fail_errno("cannot write %s to disk", *root);
    }
    return 0;
}

void review_tidy(const struct review *review)
{
    char spare[32];

    if (!store_has(review, REVIEW_APPLYING))
        return;
    name_spare(review, spare);
    unlinkat(review->fd, spare, 0);
    VEC_EACH (change, &review->changes) {
        SCOPED_FD folder = change_open_folder(change);

        if (folder >= 0)
            unlinkat(folder, spare, 0);
    }
}

/* What is withheld stays too. So does a read-only folder, which a later apply may have to open. */
static int keep_rest(const struct review *review)
{
    struct review rest = *review;

    memset(&rest.changes, 0, sizeof(rest.changes));
    VEC_EACH (change, &review->changes) {
        struct change kept = *change;
        bool landed = !kept.deferred && !kept.withheld;

        kept.before = landed ? kept.after : kept.before;
        if (!landed || (S_ISDIR(kept.after.mode) && (kept.after.mode & S_IRWXU) != S_IRWXU))
            TRY(VEC_PUSH(review->arena, &rest.changes, kept));
    }
    size_t count = review_count(&rest);
    if (!count)
        return store_remove(review);
    if (syncfs(review->fd) < 0)
        return fail_errno("cannot write the review to disk");
    if (store_has(review, REVIEW_IN_PART))
        TRY(store_drop(review, REVIEW_APPLYING) ?: store_drop(review, REVIEW_IN_PART));
    TRY(store_write(&rest, REVIEW_CHANGES, format_write_changes));
    return store_prune(&rest) ?: (int)count;
}

/* An apply of some paths does not finish one of the whole that was interrupted. */
static int mark_applying(const struct review *review)
{
    if (!review->in_part && store_has(review, REVIEW_IN_PART))
        TRY(store_drop(review, REVIEW_IN_PART));
    if (review->in_part && !store_has(review, REVIEW_APPLYING))
        TRY(store_write(review, REVIEW_IN_PART, NULL));
    return store_write(review, REVIEW_APPLYING, NULL);
}

int review_apply(struct review *review)
{
    struct applier applier = {.review = review, .times[0].tv_nsec = UTIME_OMIT};

    name_spare(review, applier.spare);
    clock_gettime(CLOCK_REALTIME_COARSE, &applier.times[1]);
    if (!store_has(review, REVIEW_LANDED)) {
        TRY(mark_applying(review));
        TRY(pass(&applier, open_up, false));
        TRY(pass(&applier, make_unless_blocked, false));
        TRY(pass(&applier, take_away, true));
        TRY(pass(&applier, make, false));
        TRY(flush_roots(review));
        if (!review->in_part)
            TRY(store_write(review, REVIEW_LANDED, NULL));
    }
    TRY(pass(&applier, close_up, true));
    return review->in_part ? keep_rest(review) : store_remove(review);
}
