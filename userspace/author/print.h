/* A policy as the YAML that a person would write. */
#pragma once

#include "policy/policy.h"

/*
 * Writes what is not the baseline's or a preset's, below `notes` as comments. With `explain`, each
 * key gets a comment too. The text is read back, and refused unless it gives the same policy.
 */
int policy_print(const struct policy *policy, const strings *notes, bool explain, struct blob *out);
