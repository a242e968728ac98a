/* The plan that follows from a change of policy, for a sandbox whose mounts are already made. */
#pragma once

#include "plan/plan.h"

/* Whether the user wrote a rule of that kind and text. */
bool policy_has_rule(const struct policy *policy, const struct rule *rule);

/* A file or exec rule that is written in `policy` and not in `other`, or null. */
const struct rule *policy_other_path_rule(const struct policy *policy, const struct policy *other);

/* Fails if they differ in what is fixed at the start: settings, variables and secrets. */
int policy_check_same_settings(const struct policy *old, const struct policy *next);

/* The old plan with the network rules of `wanted`. `out` points to `policy`. */
int plan_revise_network(const struct plan *old, const struct policy *wanted, struct policy *policy,
                        struct plan *out, bool *table_changes);

/* Resolves `wanted` afresh, and fails where it would need other mounts than the old plan's. */
int plan_revise_files(const struct plan *old, const struct request *request, struct policy *wanted,
                      struct plan *out);
