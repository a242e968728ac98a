/* Turns a policy's `image` into a folder that can be a sandbox's system. */
#pragma once

#include "plan/resolve/resolve.h"

/* Unpacks it if it is not in the cache yet. Without an image it does nothing. */
int image_prepare(const struct policy *policy, const struct caller *caller, struct image *out);
