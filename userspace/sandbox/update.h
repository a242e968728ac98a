/* Changes the policy of a sandbox that is running: all of the change, or on failure none. */
#pragma once

#include "sandbox/sandbox.h"

/* Joins to `policy` lines from policy_flatten(), the baseline, and a sandbox_spec's guards. */
int sandbox_read_policy(const json_t *lines, const struct rule *guards, struct policy *policy);

/*
 * With `adds` the lines join the policy, and otherwise they take its place. Only rules may differ,
 * and those for files and programs only with BPF-LSM.
 */
int sandbox_update(struct sandbox *sandbox, const json_t *lines, bool adds);
