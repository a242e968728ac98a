/* `bailey hook` */
#include "cli/verbs.h"

int verb_hook(struct options *options, const struct caller *caller)
{
    (void)options;
    (void)caller;
    return fail(ENOTSUP, "the hook is not supported yet");
}
