/* `bailey review`: lists, shows, lands and discards the changes of tasks run with --review. */
#include <sys/file.h>
#include <unistd.h>

#include "base/event.h"
#include "base/locate.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/review_choice.h"
#include "cli/review_diff.h"
#include "cli/verbs.h"
#include "git/guard/sweep.h"
#include "ipc/helper.h"
#include "review/host_settings.h"
#include "review/store.h"
#include "sandbox/identity.h"

#define EXIT_CONFLICT 1
#define REMARKS_MAX 20

/* `start` may be null. Under sudo, the caller has become the real user. */
static int open_chosen(const struct caller *caller, const char *start, struct review *review)
{
    summaries all = {0};
    const char *id;

    TRY(reviews_summarise(review->arena, caller, false, &all));
    TRY(reviews_choose(&all, start, caller->cwd, &id));
    return review_open_locked(review, caller, id);
}

/* Its last name is not followed, since a symlink is a change like any other. */
static int locate_word(struct arena *arena, const struct caller *caller, const char *word,
                       const char **out)
{
    char *path = path_join(arena, caller->cwd, word);
    struct location found;

    NEED(path);
    if (!*word)
        return fail(EINVAL, "a path is empty");
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    const char *name = path_name(path);
    bool is_name = !text_has_word(". ..", ' ', *name ? name : ".");
    const char *folder = is_name ? path_parent(arena, path) : path;
    NEED(folder);
    TRY(locate(arena, folder, NULL, &found));
    NEED(*out = is_name ? path_join(arena, found.path, name) : found.path);
    return 0;
}

/* Returns 1 if the first word is the start of an id, and not a path. */
static int starts_with_id(const struct options *options, const struct caller *caller)
{
    const char *word = options->words[0], *id;
    summaries all = {0};

    if (!word || (options->ends_at_once && strlen(word) != SANDBOX_ID_SIZE - 1))
        return 0;
    TRY(reviews_summarise(options->policy.arena, caller, false, &all));
    return reviews_choose(&all, word, caller->cwd, &id) != -ENOENT;
}

/* A short id could as well be a file's name, and then all would land in place of that file. */
static int check_is_no_path(const struct review *review, const struct options *options,
                            const struct caller *caller)
{
    const char *word = options->words[0], *path = path_join(review->arena, caller->cwd, word);

    NEED(path);
    VEC_EACH (change, &review->changes)
        if (path_within(change->path, path) && !text_is(word, review->id))
            return fail(EINVAL, "'%s' could be the review %s or a path; write that id, or ./%s",
                        word, review->id, word);
    return 0;
}

/* For the words [ID] [PATH...]. */
static int open_part(const struct options *options, const struct caller *caller,
                     struct review *review)
{
    strings paths = {0};
    const char *path;
    int has_id;

    TRY(helper_drop_privilege(HELPER_OWNER, caller));
    TRY(has_id = starts_with_id(options, caller));
    int result = open_chosen(caller, has_id ? options->words[0] : NULL, review);
    if (result == 0)
        result = review_load(review, true);
    if (result == 0 && has_id)
        result = check_is_no_path(review, options, caller);
    for (int i = has_id; result == 0 && i < options->word_count; i++)
        result = locate_word(review->arena, caller, options->words[i], &path)
                     ?: VEC_PUSH(review->arena, &paths, path);
    /* Once all has landed, only the end of that apply is left to do. */
    if (result == 0 && paths.count && !store_has(review, REVIEW_LANDED))
        result = review_select(review, &paths);
    if (result == -ENOENT && !has_id && options->word_count == 1 && !options->ends_at_once &&
        !strpbrk(options->words[0], "./"))
        return fail_within(result, "there is no review '%s'", options->words[0]);
    return result;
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

static int write_json(const struct review *review, bool patches, json_t *more)
{
    json_auto_t *object = describe(review);
    json_auto_t *rest = more;
    json_t *changes = json_array();

    NEED(json_object_set_new(object, "changes", changes) == 0);
    NEED(json_object_update(object, rest) == 0);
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
    TRY(reviews_summarise(options->policy.arena, caller, true, &all));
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

    TRY(open_part(options, caller, &review));
    TRY(conflicts = review_inspect(&review));
    /* A pager may hold this process for hours. */
    flock(review.fd, LOCK_UN);
    if (options->json)
        return write_json(&review, true, json_pack("{sb}", "applies", !conflicts));
    return review_print_diff(&review, caller->cwd);
}

/* Names the conflicts, or what was withheld, and returns how many there are. */
static size_t remark(const struct review *review, bool conflicts)
{
    size_t count = 0;

    VEC_EACH (change, &review->changes) {
        const char *reason = conflicts ? change->conflict : change->withheld;

        if (reason && !change->deferred && (conflicts || change_is_shown(change)) &&
            count++ < REMARKS_MAX)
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

    TRY(review_sweep_settings(review, &job));
    TRY(git_sweep_begin(&job, caller, review->id, &review->roots));
    return git_sweep_end(&job, review_apply(review));
}

static size_t count_landing(const struct review *review)
{
    size_t count = 0;

    VEC_EACH (change, &review->changes)
        count += change_is_shown(change) && !change->deferred && !change->withheld;
    return count;
}

static int report_applied(const struct review *review, int pending)
{
    size_t landed = count_landing(review);

    TRY(print_with_folders(review, arena_printf(review->arena, "Applied %zu change%s of %s", landed,
                                                landed == 1 ? "" : "s", review->id)));
    if (pending)
        printf("%d %s pending.\n", pending, pending == 1 ? "change is still" : "changes are still");
    return 0;
}

int verb_review_apply(struct options *options, const struct caller *caller)
{
    SCOPED(store_close) struct review review = REVIEW_NONE(options->policy.arena);
    int conflicts, pending;

    TRY(open_part(options, caller, &review));
    if (review.in_part && !count_landing(&review) && remark(&review, false))
        return fail(EPERM, "nothing was applied, since all of those changes are withheld");
    review_tidy(&review);
    TRY(conflicts = review_inspect(&review));
    if (conflicts) {
        pending = (int)review_count(&review);
        remark(&review, true);
        say("nothing was applied, and the review %s is kept; put those back as they were, name "
            "other paths to apply, or discard it and run the task again",
            review.id);
    } else if ((pending = apply_and_sweep(&review, caller)) < 0) {
        say("%s", error_message());
        return fail(EIO, "the review %s is partly applied, and is kept; apply it again to finish",
                    review.id);
    } else {
        remark(&review, false);
    }
    if (options->json)
        TRY(write_json(&review, false,
                       json_pack("{sb si}", "applied", !conflicts, "pending", pending)));
    else if (!conflicts)
        TRY(report_applied(&review, pending));
    return conflicts ? EXIT_CONFLICT : 0;
}

int verb_review_discard(struct options *options, const struct caller *caller)
{
    SCOPED(store_close) struct review review = REVIEW_NONE(options->policy.arena);

    if (options->word_count > 1)
        return fail(EINVAL, "name one review at most");
    TRY(helper_drop_privilege(HELPER_OWNER, caller));
    TRY(open_chosen(caller, options->words[0], &review));
    bool partly = store_has(&review, REVIEW_APPLYING);
    /* One that cannot be read is discarded too. */
    if ((partly ? review_load(&review, true) : store_read(&review, REVIEW_TASK)) == 0 && partly)
        review_tidy(&review);
    TRY(store_remove(&review));
    if (partly)
        say("an apply had begun, and what it landed stays");
    if (options->json)
        return json_write(STDOUT_FILENO, json_pack("{ss sb sb}", "id", review.id, "discarded", true,
                                                   "partly_applied", partly));
    return print_with_folders(&review, arena_printf(review.arena, "Discarded %s", review.id));
}
