/* The policy under which `policy learn` runs its command. */
#pragma once

#include "author/propose.h"

/*
 * Takes the folders of --read and --write out of `policy`, as the scopes of `run`. The caller's
 * folder is one too, unless the policy grants it or it holds too much.
 */
int learning_policy_choose_scopes(struct policy *policy, const struct caller *caller,
                                  struct live_run *run);

/* `policy` in audit mode, with the scopes, with credentials hidden, and with rules that report. */
int learning_policy_make(const struct policy *policy, const struct caller *caller,
                         struct live_run *run, struct policy *out);
