/*
 * After the task: compares the layers with the snapshot. A layer is overlayfs's upper folder, with
 * redirect_dir and metacopy off, so each of its files is whole.
 */
#include <sys/xattr.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "review/content.h"
#include "review/git.h"
#include "review/store.h"

struct collector {
    struct review *review;
    int files;
};

/* An entry of a layer, and the path that it stands for. */
struct made {
    int folder;
    const char *name, *path;
    struct stat status;
    unsigned depth;
};

static const struct version nothing = {.content = ""};

static int compare_with_seen(const void *path, const void *seen)
{
    return path_compare(path, ((const struct seen *)seen)->path);
}

static struct seen *find_seen(const struct review *review, const char *path)
{
    if (!review->snapshot.count)
        return NULL;
    return bsearch(path, review->snapshot.at, review->snapshot.count, sizeof(struct seen),
                   compare_with_seen);
}

/* Marks the entries at or below `top` as deleted, unless the layer has them again. */
static void cover(const struct review *review, struct seen *top)
{
    const struct seen *end = review->snapshot.at + review->snapshot.count;

    if (top && !top->covered)
        for (struct seen *seen = top; seen < end && path_within(seen->path, top->path); seen++)
            seen->covered = true;
}

static bool is_as_seen(int folder, const struct seen *seen, struct stat *status)
{
    return folder >= 0 &&
           looked_at(seen->path,
                     fstatat(folder, path_name(seen->path), status, AT_SYMLINK_NOFOLLOW)) == 0 &&
           status->st_ino == seen->inode && (uint64_t)status->st_size == seen->size &&
           nanoseconds(status->st_ctim) == seen->changed;
}

/* If the host has changed it since the start, what it held then is not known. */
static struct version describe_seen(const struct review *review, const struct seen *seen)
{
    if (!seen)
        return nothing;
    struct version known, unknown = {content_mode(seen->mode), 0, ""};
    SCOPED_FD folder = change_open_folder(&(struct change){.path = seen->path});
    struct stat status;

    if (S_ISREG(seen->mode))
        unknown.size = seen->size;
    return is_as_seen(folder, seen, &status) &&
                   content_describe(review->arena, folder, path_name(seen->path), &status,
                                    &known) == 0 &&
                   is_as_seen(folder, seen, &status)
               ? known
               : unknown;
}

static int add_change(struct review *review, const char *path, struct version before,
                      struct version after)
{
    return VEC_PUSH(review->arena, &review->changes,
                    (struct change){.path = path, .before = before, .after = after});
}

static int collect_entry(struct collector *collector, struct made *made);

static int collect_folder(struct collector *collector, const struct made *made, struct seen *seen)
{
    SCOPED_DIR *dir = dir_open(made->folder, made->name);
    char opaque = 0;

    if (!dir)
        return fail_errno("cannot list the task's %s", made->path);
    if (fgetxattr(dirfd(dir), "user.overlay.opaque", &opaque, 1) == 1 && opaque == 'y')
        cover(collector->review, seen);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        struct made below = {.folder = dirfd(dir), .name = entry->d_name, .depth = made->depth + 1};

        NEED(below.path = path_join(collector->review->arena, made->path, entry->d_name));
        TRY(collect_entry(collector, &below));
    }
    return errno ? fail_errno("cannot list the task's %s", made->path) : 0;
}

static int keep_content(const struct collector *collector, const struct made *made,
                        const struct version *version)
{
    if (linkat(made->folder, made->name, collector->files, version->content, 0) < 0 &&
        errno != EEXIST)
        return fail_errno("cannot keep the task's %s", made->path);
    return 0;
}

static int collect_readable(struct collector *collector, const struct made *made, struct seen *seen)
{
    struct review *review = collector->review;
    struct version before = describe_seen(review, seen), after;
    size_t count = review->changes.count;
    int result = content_describe(review->arena, made->folder, made->name, &made->status, &after);

    if (result < 0)
        return fail_within(result, "the task's %s", made->path);
    if (!S_ISDIR(after.mode))
        cover(review, seen);
    else if (made->depth <= BLY_DEPTH_MAX)
        TRY(collect_folder(collector, made, seen));

    bool holds_changes = review->changes.count > count;
    /* A grant that was missing was made by bailey, and is wanted only if it was used. */
    if (made->depth == 0 && !seen && !holds_changes)
        return 0;
    /* A read-only folder is listed, since apply must make it writable and then restore its mode. */
    if (content_same(&before, &after) &&
        !(S_ISDIR(after.mode) && (after.mode & S_IRWXU) != S_IRWXU))
        return 0;
    if (S_ISREG(after.mode))
        TRY(keep_content(collector, made, &after));
    return add_change(review, made->path, before, after);
}

static int collect_entry(struct collector *collector, struct made *made)
{
    struct seen *seen = find_seen(collector->review, made->path);

    if (fstatat(made->folder, made->name, &made->status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno("cannot look at the task's %s", made->path);
    mode_t mode = made->status.st_mode;
    if (S_ISCHR(mode) && made->status.st_rdev == 0) {
        cover(collector->review, seen);
        return 0;
    }
    if (seen)
        seen->kept = true;

    mode_t needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    if ((mode & needed) == needed)
        return collect_readable(collector, made, seen);
    if (fchmodat(made->folder, made->name, (mode | needed) & ALLPERMS, 0) < 0)
        return fail_errno("cannot read the task's %s", made->path);
    int result = collect_readable(collector, made, seen);
    /* The file may have another name that is still to come. */
    if (fchmodat(made->folder, made->name, mode & ALLPERMS, 0) < 0)
        return fail_errno("cannot restore the task's %s", made->path);
    return result;
}

static int compare_changes(const void *left, const void *right)
{
    return path_compare(((const struct change *)left)->path, ((const struct change *)right)->path);
}

static int find_changes(struct review *review, int files)
{
    SCOPED_FD layers = open_exact(review->fd, REVIEW_LAYERS, O_PATH | O_DIRECTORY);
    struct collector collector = {review, files};

    TRY(layers);
    for (size_t i = 0; i < review->roots.count; i++) {
        struct layer_names names = layer_names(i);

        TRY(collect_entry(
            &collector,
            &(struct made){.folder = layers, .name = names.upper, .path = review->roots.at[i]}));
    }
    VEC_EACH (seen, &review->snapshot)
        if (seen->covered && !seen->kept)
            TRY(add_change(review, seen->path, describe_seen(review, seen), nothing));
    return 0;
}

/* A change that has come back to its base is none. */
static void start_from_bases(struct review *review)
{
    size_t kept = 0;

    VEC_EACH (base, &review->bases) {
        struct change *change = review_find(review, base->path);

        if (change) {
            change->before = base->version;
            change->done = content_same(&change->before, &change->after);
        }
    }
    VEC_EACH (change, &review->changes)
        if (!change->done)
            review->changes.at[kept++] = *change;
    review->changes.count = kept;
}

int review_collect(struct review *review)
{
    SCOPED_FD files = open_exact(review->fd, REVIEW_FILES, O_RDONLY | O_DIRECTORY);

    TRY(files);
    /* A host file that could not be read would be kept as one that has changed, for good. */
    TRY(UNLESS_SHORT(find_changes(review, files)));
    if (review->changes.count) {
        qsort(review->changes.at, review->changes.count, sizeof(struct change), compare_changes);
        start_from_bases(review);
        TRY(UNLESS_SHORT(review_git_filter(review)));
        if (syncfs(files) < 0)
            return fail_errno("cannot write the task's files to disk");
    }
    TRY(store_write(review, REVIEW_CHANGES, format_write_changes));
    return store_clear_task(review) ?: store_prune(review);
}
