/* A hash of a policy's content, whatever its layout, its order, or the flags and files used. */
#pragma once

#include "policy/policy.h"

#define POLICY_DIGEST_SIZE                                                                         \
    sizeof("sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef")

int policy_digest(const struct policy *policy, char digest[POLICY_DIGEST_SIZE]);
