/* For a containerd without NRI, the hook goes into the base spec of every container. */
#pragma once

#include "node/options.h"

/* Adds or removes the hook, and restarts containerd if that changed anything. */
int base_spec_set(const struct node_options *options, bool wanted);
