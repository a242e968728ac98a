/* Checks that a caller who is not trusted with the host only makes a policy stricter. */
#pragma once

#include "policy/policy.h"

/* Whether `value` allows no more than the setting of `base` does. */
bool setting_narrows(const struct policy *base, enum setting_id id, uint64_t value,
                     uint64_t host_memory);

/*
 * Fails with -EPERM unless `added` only denies, lowers limits and gives a secret `only`. `base` has
 * its baseline. `host_memory` is in bytes, since half of it is the limit where none is written.
 */
int policy_check_narrows(const struct policy *base, const struct policy *added,
                         uint64_t host_memory);

/*
 * A secret allows its hosts, and could take the place of another there. So one that a caller lends
 * may go only where `base` allows already, and sends no secret of its own.
 */
int policy_check_lent(const struct policy *base, const struct secret_rule *lent);
