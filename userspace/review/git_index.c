#include "review/git_index.h"

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/index.h"
#include "git/repository.h"
#include "review/content.h"
#include "review/git.h"
#include "review/store.h"

/* Gives the gitdir whose index `path` is, or null. */
static int find_gitdir_of(struct arena *arena, const char *path, const char **out)
{
    *out = NULL;
    if (!text_is(path_name(path), "index"))
        return 0;
    const char *folder = path_parent(arena, path);
    NEED(folder);
    *out = git_has_shape(folder) ? folder : NULL;
    return 0;
}

/* The copy has the time of the index, by which git knows which files to read again. */
static int keep_index(const struct review *review, struct arena *arena, const char *path,
                      struct blob *content, struct stat *status, struct version *out)
{
    int result = git_file_read(arena, AT_FDCWD, path, content, status);

    if (result < 0)
        return is_shortage(-result) ? result : 0;
    out->mode = content_mode(status->st_mode);
    return store_keep(review, *content, status->st_mtim, out) ?: 1;
}

static bool has_base(const struct review *review, const char *path)
{
    VEC_EACH (base, &review->bases)
        if (text_is(base->path, path))
            return true;
    return false;
}

int review_keep_indexes(struct review *review)
{
    VEC_EACH (seen, &review->snapshot) {
        struct base base = {.path = seen->path};
        SCOPED_ARENA scratch = {0};
        const char *gitdir;
        struct blob content;
        struct stat status;

        TRY(find_gitdir_of(&scratch, seen->path, &gitdir));
        if (!gitdir || has_base(review, seen->path))
            continue;
        int kept = keep_index(review, &scratch, seen->path, &content, &status, &base.version);
        TRY(kept > 0 ? VEC_PUSH(review->arena, &review->bases, base) : kept);
    }
    return 0;
}

static int read_kept(const struct review *review, const struct version *version, struct blob *out,
                     struct stat *status)
{
    SCOPED_FD fd = store_open_content(review, version);

    TRY(fd);
    if (fstat(fd, status) < 0)
        return fail_errno("cannot look at the review's copy of an index");
    return fd_read_all(review->arena, fd, GIT_FILE_BYTES_MAX, out);
}

int review_read_kept_index(const struct review *review, const struct change *change,
                           struct blob *out, struct stat *status)
{
    if (!S_ISREG(change->before.mode) || !store_has_content(review, &change->before))
        return 0;
    return read_kept(review, &change->before, out, status) ?: 1;
}

struct three_indexes {
    struct git_index base, host, task;
};

/* Returns 0 for those that cannot be merged, which leaves the conflict. */
static int merge(const struct review *review, struct change *change, struct three_indexes *all,
                 struct git_index *merged, strings *by_task)
{
    strings by_host = {0};

    if (all->base.split || all->host.split || all->task.split)
        return 0;
    TRY(git_index_merge(review->arena, &all->base, &all->task, &all->host, &(strings){0}, merged,
                        &by_host));
    TRY(git_index_merge(review->arena, &all->base, &all->host, &all->task, &(strings){0}, merged,
                        by_task));
    VEC_EACH (name, by_task) {
        if (!strings_sorted_have(&by_host, *name))
            continue;
        NEED(change->conflict =
                 arena_printf(review->arena, "the host has staged another version of %s", *name));
        return 0;
    }
    return 1;
}

static int merge_with_host(const struct review *review, struct change *change, const char *gitdir)
{
    struct arena *arena = review->arena;
    struct blob base = {0}, host, task;
    struct version before = {0};
    struct three_indexes all;
    struct git_index merged;
    strings changed = {0};
    struct stat status;
    size_t hash_size;
    int result = change->before.mode ? review_read_kept_index(review, change, &base, &status) : 1;

    if (result <= 0)
        return result;
    TRY(read_kept(review, &change->after, &task, &status));
    if ((result = keep_index(review, arena, change->path, &host, &status, &before)) <= 0)
        return result;
    TRY(review_git_hash_size(review, gitdir, &hash_size));
    TRY(git_index_read(arena, base, hash_size, &all.base));
    TRY(git_index_read(arena, host, hash_size, &all.host));
    TRY(git_index_parse(arena, task, hash_size, &all.task));
    if ((result = merge(review, change, &all, &merged, &changed)) <= 0)
        return result;

    struct version after = before;
    merged.racy_from = status.st_mtime;
    if (changed.count)
        TRY(git_index_write(arena, &merged, 0, &task)
                ?: store_keep(review, task, status.st_mtim, &after));
    change->before = before;
    change->after = after;
    return 1;
}

int review_merge_index(const struct review *review, struct change *change, int folder)
{
    const char *gitdir = NULL;

    if (change->conflict && S_ISREG(change->after.mode))
        TRY(find_gitdir_of(review->arena, change->path, &gitdir));
    int merged = gitdir ? merge_with_host(review, change, gitdir) : 0;
    if (merged <= 0)
        return merged == -EINVAL ? 0 : merged;
    return review_inspect_one(review, change, folder);
}
