/* Joins policy files, the files that they use, and the level's baseline. */
#pragma once

#include "policy/policy.h"

/* Reads a policy file. For a single value it beats the files that it uses. */
int policy_merge_file(struct policy *policy, const char *path);

/* Adds the baseline of the chosen level. It comes last, when the level is known. */
int policy_merge_baseline(struct policy *policy);
