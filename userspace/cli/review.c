#include "cli/verbs.h"

int verb_review_list(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    return fail(ENOTSUP, "not supported yet");
}

int verb_review_diff(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    return fail(ENOTSUP, "not supported yet");
}

int verb_review_apply(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    return fail(ENOTSUP, "not supported yet");
}

int verb_review_discard(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    return fail(ENOTSUP, "not supported yet");
}

int verb_verify(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    return fail(ENOTSUP, "not supported yet");
}
