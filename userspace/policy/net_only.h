/* Narrows a policy's network to the part of it that a caller names. */
#pragma once

#include "policy/policy.h"

#define NET_ONLY_MAX 256

/*
 * Afterwards the policy allows what it did, but only at `destinations`: names, wildcards and
 * networks, without ports. One of which it allowed nothing is -EPERM. Every secret stays, since its
 * source must remain hidden.
 */
int policy_net_only(struct policy *policy, const strings *destinations);
