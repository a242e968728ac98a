/*
 * What was written in a policy, as a list of lines for another process, which then need not parse
 * YAML. A line has the members of a Rule in api/agent.proto.
 */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

/* Appends to `lines`. A variable with no value of its own is left without one. */
int policy_flatten(const struct policy *policy, json_t *lines);

/* Checks each line, and joins it to the policy. For a single value a later line wins. */
int policy_unflatten(struct policy *policy, const json_t *lines);
