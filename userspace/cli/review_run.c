#include "cli/review_run.h"

#include "base/text.h"
#include "cli/review_choice.h"
#include "review/store.h"

#define NAMED_MAX 20

/* The turn before may have changed nothing, or been applied, and so have left no review. */
static int find_continued(struct arena *arena, const struct caller *caller, const char *continued,
                          const char **id)
{
    bool latest = text_is(continued, "latest");
    summaries all = {0};

    TRY(reviews_summarise(arena, caller, false, &all));
    int result = reviews_choose(&all, latest ? NULL : continued, caller->cwd, id);
    if (result != -ENOENT || !latest)
        return result;
    say("no review is pending for this folder, so this task begins one");
    return 0;
}

static int take_up(struct review *review, const struct plan *plan, const char *id,
                   const char *program, const char **layers_path)
{
    TRY(review_open_locked(review, plan->caller, id));
    if (store_has(review, REVIEW_APPLYING))
        return fail(EBUSY, "an apply was interrupted; run it again first");
    TRY(review_load(review, true));
    return review_continue(review, plan, program, layers_path);
}

int review_start(struct review *review, const struct plan *plan, const char *id,
                 const char *program, const char *continued, const char **layers_path)
{
    const char *pending = NULL;

    if (continued)
        TRY(find_continued(review->arena, plan->caller, continued, &pending));
    if (!pending)
        return review_begin(review, plan, id, program, layers_path);
    int result = take_up(review, plan, pending, program, layers_path);
    if (result == 0)
        return 0;
    store_close(review);
    return fail_within(result, "cannot continue the review %s", pending);
}

void review_name_settings(const struct review *review)
{
    size_t count = 0;

    VEC_EACH (change, &review->changes)
        if (change_alters_setting(change) && count++ < NAMED_MAX)
            say("the review changes %s, and a program on the host may run what it says%s",
                change->path, change->withheld ? "; it will be withheld" : "");
    if (count > NAMED_MAX)
        say("and %zu more such settings", count - NAMED_MAX);
}
