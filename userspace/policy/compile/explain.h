/* Words for a verdict: which rule gave it, and what would change it. */
#pragma once

#include "policy/policy.h"

/* "file:line", the flag as typed, or the name of a default. */
const char *explain_rule(const struct policy *policy, unsigned rule);

/*
 * The smallest change that would allow what `rule` denied. `flag` is the option that grants such
 * things, like "--write". Null when out of memory.
 */
const char *explain_remedy(struct arena *arena, const struct policy *policy, unsigned rule,
                           const char *flag, const char *target);

/* The option that grants an effect. */
const char *explain_flag(enum bly_effect wanted);
