#include "cli/verbs.h"

int verb_verify(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    return fail(ENOTSUP, "not supported yet");
}
