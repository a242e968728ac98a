/* The keys of a policy file. */
#pragma once

#include "policy/policy.h"

/*
 * Adds what one file says to the policy, with the presets that it uses. The files that it
 * uses go to `uses`.
 * With LAYER_BASELINE the text is one of bailey's own, which may have the `baseline` key.
 */
int policy_parse(struct policy *policy, const char *name, struct blob text, enum layer layer,
                 strings *uses);
