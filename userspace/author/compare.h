/* What changes from one policy to another. */
#pragma once

#include "author/finding.h"
#include "base/caller.h"
#include "policy/policy.h"

#define CHANGE_WIDENED "widened"
#define CHANGE_NARROWED "narrowed"
#define CHANGE_OTHER "changed"

/*
 * Both have their baselines, and gain rules for their secrets' hosts. What cannot be shown to allow
 * nothing new is widened. For containers, so is dropping a list of grants.
 */
int policy_compare(struct policy *old, struct policy *next, const struct caller *caller,
                   bool containers, findings *out);
