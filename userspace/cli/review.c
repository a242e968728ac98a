/* `bailey review`: lists, shows, lands and discards the changes of tasks run with --review. */
#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/event.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/review_diff.h"
#include "cli/verbs.h"
#include "git/guard/sweep.h"
#include "ipc/helper.h"
#include "review/store.h"

#define EXIT_CONFLICT 1
#define REMARKS_MAX 20

/* What is known of a review without its changes. */
struct summary {
    const char *id, *state, *error;
    struct review review;
    size_t count, nearness;
};

typedef VEC(struct summary) summaries;

/* The changes of a task whose supervisor was killed are collected by whoever comes next. */
static int load(struct review *review, bool locked)
{
    TRY(store_read(review, REVIEW_TASK));
    if (store_has(review, REVIEW_CHANGES)) {
        TRY(store_read(review, REVIEW_CHANGES));
    } else if (locked) {
        TRY(store_read(review, REVIEW_SNAPSHOT));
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

/* Oldest first. One that cannot be read is listed with the reason, so that it can be discarded. */
static int summarise(struct arena *arena, const struct caller *caller, bool whole, summaries *out)
{
    strings ids = {0};

    TRY(store_list(arena, caller, &ids));
    VEC_EACH (id, &ids) {
        struct summary summary = {.id = *id, .state = "pending", .review = REVIEW_NONE(arena)};
        bool locked;
        int result = store_open(&summary.review, caller, *id, &locked);

        if (result == 0)
            result =
                whole ? load(&summary.review, locked) : store_read(&summary.review, REVIEW_TASK);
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

/* Under sudo, all of this is done as the real user. */
static int open_chosen(struct options *options, const struct caller *caller, struct review *review)
{
    summaries all = {0};
    const char *id;
    bool locked;

    if (options->word_count > 1)
        return fail(EINVAL, "name one review at most");
    TRY(helper_drop_privilege(HELPER_OWNER, caller));
    TRY(summarise(review->arena, caller, false, &all));
    TRY(options->word_count ? choose_named(&all, options->words[0], &id)
                            : choose_for_folder(&all, caller->cwd, &id));
    TRY(store_open(review, caller, id, &locked));
    if (!locked && !store_has(review, REVIEW_CHANGES))
        return fail(EBUSY, "the task %s is still running", id);
    if (!locked && flock(review->fd, LOCK_EX) < 0)
        return fail_errno("cannot lock %s", review->path);
    return store_has(review, REVIEW_TASK) ? 0 : fail(ENOENT, "the review %s has just gone", id);
}

static struct timespec start_of(const struct review *review)
{
    return (struct timespec){(time_t)(review->started / 1000000000),
                             (long)(review->started % 1000000000)};
}

static json_t *describe(const struct review *review)
{
    return json_pack("{ss so so* so so}", "id", review->id, "started", json_time(start_of(review)),
                     "program", json_text(review->program), "exit_code",
                     review->exit_code < 0 ? json_null() : json_integer(review->exit_code),
                     "folders", strings_to_json(&review->roots));
}

static int write_json(const struct review *review, bool patches, const char *key, bool value)
{
    json_auto_t *object = describe(review);
    json_t *changes = json_array();

    NEED(json_object_set_new(object, "changes", changes) == 0);
    NEED(json_object_set_new(object, key, json_boolean(value)) == 0);
    TRY(review_describe_changes(review, patches, changes));
    return json_write(STDOUT_FILENO, json_incref(object));
}

static int list_as_json(const summaries *all)
{
    json_auto_t *list = json_array();

    VEC_EACH (summary, all) {
        json_t *object = describe(&summary->review);

        NEED(json_array_append_new(list, object) == 0);
        NEED(json_object_update_new(object, json_pack("{ss sI so*}", "state", summary->state,
                                                      "changes", (json_int_t)summary->count,
                                                      "error", json_text(summary->error))) == 0);
    }
    return json_write(STDOUT_FILENO, json_incref(list));
}

static void print_summary(const struct summary *summary)
{
    const struct review *review = &summary->review;
    time_t seconds = start_of(review).tv_sec;
    char started[32] = "", code[12] = "-";
    struct tm local;

    if (summary->error) {
        print_line(stdout, "%-12s  %-10s  %s", summary->id, summary->state, summary->error);
        return;
    }
    if (localtime_r(&seconds, &local))
        strftime(started, sizeof(started), "%F %R", &local);
    if (review->exit_code >= 0)
        snprintf(code, sizeof(code), "%d", review->exit_code);
    print_line(stdout, "%-12s  %-10s  %-16s  %4s  %7zu  %-10s  %s%s", summary->id, summary->state,
               started, code, summary->count, review->program ?: "",
               review->roots.count ? review->roots.at[0] : "",
               review->roots.count > 1 ? " and more" : "");
}

int verb_review_list(struct options *options, const struct caller *caller)
{
    summaries all = {0};

    TRY(helper_drop_privilege(HELPER_OWNER, caller));
    TRY(summarise(options->policy.arena, caller, true, &all));
    if (options->json)
        return list_as_json(&all);
    if (all.count)
        puts("ID            STATE       STARTED           EXIT  CHANGES  PROGRAM     FOLDER");
    VEC_EACH (summary, &all)
        print_summary(summary);
    return 0;
}

int verb_review_diff(struct options *options, const struct caller *caller)
{
    SCOPED(store_close) struct review review = REVIEW_NONE(options->policy.arena);
    int conflicts;

    TRY(open_chosen(options, caller, &review));
    TRY(load(&review, true));
    TRY(conflicts = review_inspect(&review));
    /* A pager may hold this process for hours. */
    flock(review.fd, LOCK_UN);
    if (options->json)
        return write_json(&review, true, "applies", !conflicts);
    return review_print_diff(&review, caller->cwd);
}

/* Names the conflicts, or what was withheld, and returns how many there are. */
static size_t remark(const struct review *review, bool conflicts)
{
    size_t count = 0;

    VEC_EACH (change, &review->changes) {
        const char *reason = conflicts ? change->conflict : change->withheld;

        if (reason && (conflicts || change_is_shown(change)) && count++ < REMARKS_MAX)
            say("%s %s: %s", conflicts ? "conflict at" : "withheld", change->path, reason);
    }
    if (count > REMARKS_MAX)
        say("and %zu more", count - REMARKS_MAX);
    return count;
}

/* Finishes a sentence with the folders that a review is about. */
static int print_with_folders(const struct review *review, const char *words)
{
    NEED(words);
    VEC_EACH (root, &review->roots)
        NEED(words = arena_printf(review->arena, "%s%s %s", words,
                                  root == review->roots.at ? " in" : ",", *root));
    print_line(stdout, "%s.", words);
    return 0;
}

/* Each file has been judged by itself. The sweep sees what they mean together. */
static int apply_and_sweep(struct review *review, const struct caller *caller)
{
    struct git_job job = {.arena = review->arena};

    TRY(git_sweep_begin(&job, caller, review->id, &review->roots));
    return git_sweep_end(&job, review_apply(review));
}

int verb_review_apply(struct options *options, const struct caller *caller)
{
    SCOPED(store_close) struct review review = REVIEW_NONE(options->policy.arena);
    int conflicts;

    TRY(open_chosen(options, caller, &review));
    TRY(load(&review, true));
    review_tidy(&review);
    TRY(conflicts = review_inspect(&review));
    if (conflicts) {
        remark(&review, true);
        say("nothing was applied, and the review %s is kept; put those back as they were, or "
            "discard it and run the task again",
            review.id);
    } else if (apply_and_sweep(&review, caller) < 0) {
        say("%s", error_message());
        return fail(EIO, "the review %s is partly applied, and is kept; apply it again to finish",
                    review.id);
    }
    size_t withheld = conflicts ? 0 : remark(&review, false);
    size_t landed = review_count(&review) - withheld;
    if (options->json)
        TRY(write_json(&review, false, "applied", !conflicts));
    else if (!conflicts)
        TRY(print_with_folders(&review, arena_printf(review.arena, "Applied %zu change%s of %s",
                                                     landed, landed == 1 ? "" : "s", review.id)));
    return conflicts ? EXIT_CONFLICT : 0;
}

int verb_review_discard(struct options *options, const struct caller *caller)
{
    SCOPED(store_close) struct review review = REVIEW_NONE(options->policy.arena);

    TRY(open_chosen(options, caller, &review));
    bool partly = store_has(&review, REVIEW_APPLYING);
    /* One that cannot be read is discarded too. */
    if ((partly ? load(&review, true) : store_read(&review, REVIEW_TASK)) == 0 && partly)
        review_tidy(&review);
    TRY(store_remove(&review));
    if (partly)
        say("an apply had begun, and what it landed stays");
    if (options->json)
        return json_write(STDOUT_FILENO, json_pack("{ss sb sb}", "id", review.id, "discarded", true,
                                                   "partly_applied", partly));
    return print_with_folders(&review, arena_printf(review.arena, "Discarded %s", review.id));
}
