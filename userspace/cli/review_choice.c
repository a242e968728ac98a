#include "cli/review_choice.h"

#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "review/store.h"

#define LOCK_PAUSE_MICROSECONDS 10000

/* The changes of a task whose supervisor was killed are collected by whoever comes next. */
int review_load(struct review *review, bool locked)
{
    TRY(store_read(review, REVIEW_TASK));
    if (store_has(review, REVIEW_CHANGES)) {
        TRY(store_read(review, REVIEW_CHANGES));
    } else if (locked) {
        TRY(store_read(review, REVIEW_SNAPSHOT));
        if (store_has(review, REVIEW_BASES))
            TRY(store_read(review, REVIEW_BASES));
        TRY(review_collect(review));
    } else {
        return fail(EBUSY, "the task %s is still running", review->id);
    }
    return review_judge(review);
}

static int compare_starts(const void *left, const void *right)
{
    uint64_t one = ((const struct summary *)left)->review.started;
    uint64_t other = ((const struct summary *)right)->review.started;

    return (one > other) - (one < other);
}

/*
 * How closely a review belongs to a folder: most if its task was started there, and otherwise by
 * the depth of its grant that holds the folder. A review of what only lies below does not belong to
 * it, or every project's would belong to the home folder.
 */
static size_t nearness_to(const struct review *review, const char *folder)
{
    char origin[PATH_MAX] = "";
    size_t nearness = 0;

    if (readlinkat(review->fd, REVIEW_ORIGIN, origin, sizeof(origin) - 1) > 0 &&
        text_is(origin, folder))
        return strlen(folder);
    VEC_EACH (root, &review->roots)
        if (path_within(folder, *root) && strlen(*root) > nearness)
            nearness = strlen(*root);
    return nearness;
}

int reviews_summarise(struct arena *arena, const struct caller *caller, bool whole, summaries *out)
{
    strings ids = {0};

    TRY(store_list(arena, caller, &ids));
    VEC_EACH (id, &ids) {
        struct summary summary = {.id = *id, .state = "pending", .review = REVIEW_NONE(arena)};
        bool locked;
        int result = store_open(&summary.review, caller, *id, &locked);

        if (result == 0)
            result = whole ? review_load(&summary.review, locked)
                           : store_read(&summary.review, REVIEW_TASK);
        if (result == 0 && store_has(&summary.review, REVIEW_APPLYING))
            summary.state = "applying";
        if (result < 0)
            summary.state = result == -EBUSY ? "running" : "unreadable";
        if (result < 0 && result != -EBUSY)
            NEED(summary.error = arena_strdup(arena, error_message()));
        summary.count = review_count(&summary.review);
        summary.nearness = nearness_to(&summary.review, caller->cwd);
        store_close(&summary.review);
        TRY(VEC_PUSH(arena, out, summary));
    }
    if (out->count)
        qsort(out->at, out->count, sizeof(*out->at), compare_starts);
    return 0;
}

static int choose_named(const summaries *all, const char *start, const char **id)
{
    *id = NULL;
    VEC_EACH (summary, all) {
        if (!*start || !text_after(summary->id, start))
            continue;
        if (*id)
            return fail(EINVAL, "more than one review starts with '%s'", start);
        *id = summary->id;
    }
    return *id ? 0
               : fail(ENOENT, "there is no review '%s'; 'bailey review list' shows them", start);
}

/* The latest of those that are nearest to the folder. */
static int choose_for_folder(const summaries *all, const char *folder, const char **id)
{
    size_t nearest = 1;

    *id = NULL;
    VEC_EACH (summary, all) {
        if (summary->error)
            return fail(EINVAL, "cannot tell which review is the latest, so name one: %s",
                        summary->error);
        if (summary->nearness >= nearest) {
            nearest = summary->nearness;
            *id = summary->id;
        }
    }
    if (all->count == 0)
        return fail(ENOENT, "no review is pending; 'bailey run --review' makes one");
    return *id ? 0
               : fail(ENOENT,
                      "no review is pending for %s; 'bailey review list' shows those of other "
                      "folders, which you can name by id",
                      folder);
}

int reviews_choose(const summaries *all, const char *start, const char *folder, const char **id)
{
    return start ? choose_named(all, start, id) : choose_for_folder(all, folder, id);
}

/* Whoever has the lock may be about to continue the review, and then keeps it for the whole task.
 */
int review_open_locked(struct review *review, const struct caller *caller, const char *id)
{
    bool locked;

    TRY(store_open(review, caller, id, &locked));
    while (!locked && store_has(review, REVIEW_CHANGES)) {
        usleep(LOCK_PAUSE_MICROSECONDS);
        if (!(locked = flock(review->fd, LOCK_EX | LOCK_NB) == 0) && errno != EWOULDBLOCK)
            return fail_errno("cannot lock %s", review->path);
    }
    if (!store_has(review, REVIEW_TASK))
        return fail(ENOENT, "the review %s has just gone", id);
    return locked ? 0 : fail(EBUSY, "the task %s is still running", id);
}
