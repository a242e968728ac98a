/* Chooses a part of a review: the changes at some paths, and those that they cannot land without.
 */
#include "base/path.h"
#include "base/text.h"
#include "review/git.h"

static bool take(struct change *change)
{
    bool is_new = change && change->deferred;

    if (change)
        change->deferred = false;
    return is_new;
}

/* Returns how many changes lie at or below `path`. */
static size_t take_within(const struct review *review, const char *path, bool *more)
{
    size_t low = 0, count = 0;

    for (size_t high = review->changes.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (path_compare(review->changes.at[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < review->changes.count && path_within(review->changes.at[low].path, path); count++)
        *more |= take(&review->changes.at[low++]);
    return count;
}

/* A folder has to be there, and to be opened if it is read-only, and can go only when it is empty.
 */
static void take_needed(const struct review *review, struct change *change, bool *more)
{
    struct change *parent = review_find_parent(review, change);

    *more |= take(change->renamed);
    if (parent && (!S_ISDIR(parent->before.mode) || (parent->before.mode & S_IRWXU) != S_IRWXU))
        *more |= take(parent);
    if (S_ISDIR(change->before.mode) && !S_ISDIR(change->after.mode))
        take_within(review, change->path, more);
}

/* A ref without its objects would break the repository, so a gitdir lands whole. */
static int take_all_needed(const struct review *review, bool *more)
{
    struct gitdir_finder finder = {.review = review};
    const char *gitdir, *taken = NULL;

    for (size_t i = review->changes.count; i-- > 0;) {
        struct change *change = &review->changes.at[i];

        if (change->deferred || change->withheld)
            continue;
        take_needed(review, change, more);
        if (taken && path_within(change->path, taken))
            continue;
        TRY(review_git_needed(&finder, change, &gitdir));
        if (gitdir)
            take_within(review, taken = gitdir, more);
    }
    return 0;
}

int review_select(struct review *review, const strings *paths)
{
    bool more = true;

    review->in_part = true;
    VEC_EACH (change, &review->changes)
        change->deferred = true;
    VEC_EACH (path, paths)
        if (!take_within(review, *path, &more))
            return fail(ENOENT, "the review %s has no change at %s", review->id, *path);
    while (more) {
        more = false;
        TRY(take_all_needed(review, &more));
    }
    return 0;
}
