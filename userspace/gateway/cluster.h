/* What differs for a pod: a cluster's names are private, and are asked for by their short forms. */
#pragma once

#include "gateway/gateway.h"

/* Outside a pod no name is the cluster's. */
bool cluster_has(const struct gateway *gateway, const char *name);

/* Whether `given` is `name`, or what a pod's search domains complete to it. */
bool cluster_means(const struct gateway *gateway, const char *given, const char *name);

/* Whether `name` is an allowed one with a search domain after it, which resolvers try first. */
bool cluster_is_searching(const struct gateway *gateway, const char *name);
