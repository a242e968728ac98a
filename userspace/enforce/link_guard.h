/* Address rules on a network link, for traffic that no cgroup program sees. */
#pragma once

#include "enforce/bind.h"

/*
 * Judges each frame that arrives on `link`, in the namespace open at `network_namespace`, by
 * whatever binding the cgroup has at that moment. It needs BLY_BIND_NET; with no armed binding
 * every frame is refused. A refusal is answered with a TCP reset or a port unreachable. Only IPv4
 * and IPv6 pass, so the sender needs permanent neighbours. The guard goes when the link does.
 *
 * With BLY_BIND_CONTAINER instead, neighbours may be looked for and callers may be answered.
 */
int binding_guard_link(const struct binding *binding, int network_namespace, const char *link);

/* For a link that is guarded already: from now on this binding's cgroup judges it. */
int binding_take_link(const struct binding *binding, int network_namespace, const char *link);
