/* The route for a containerd without NRI: the hook is in the spec that every container starts from.
 */
#pragma once

#include "node/options.h"

/* Puts it there or takes it out, and has containerd restarted if that changed anything. */
int base_spec_set(const struct node_options *options, bool wanted);
