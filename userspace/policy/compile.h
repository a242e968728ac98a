/* Turns rules into the table that every enforcer decides from. */
#pragma once

#include "lookup.h"
#include "policy/path_rule.h"
#include "policy/policy.h"

/* `paths` must be sorted. The address rules are those of `policy`, which may be null. */
int compile(struct arena *arena, const path_rules *paths, const struct policy *policy,
            struct bly_table *out);
