/*
 * Changes the policy of a sandbox that is running: all of the change, or on failure none. Texts
 * must outlive the plan. `request` is the one from which the plan was compiled.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Puts `next`, which has its baseline, in the place of the policy. Only rules may differ, and those
 * for files and programs only with BPF-LSM. */
int sandbox_replace_policy(struct sandbox *sandbox, const struct request *request,
                           struct policy *next);
