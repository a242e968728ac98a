/* Turns rules into the table that every enforcer decides from. */
#pragma once

#include "lookup.h"
#include "netrules/egress.h"
#include "policy/compile/path_rule.h"
#include "policy/policy.h"

/* `paths` must be sorted. The address rules are those of `policy`, which may be null. */
int compile(struct arena *arena, const path_rules *paths, const struct policy *policy,
            struct bly_table *out);

/* The rules that name hosts, and the hosts of secrets. */
int compile_names(struct arena *arena, const struct policy *policy, struct egress *out);

/* Completes `out` with the address rules, which are in `table`. */
int compile_labels(struct arena *arena, const struct policy *policy, const struct bly_table *table,
                   struct egress *out);
