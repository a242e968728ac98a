/*
 * The one process of ours in a sandbox's network namespace. It sets up steering and hands the
 * sockets to the gateway, which stays outside. Where ports are published it stays, without
 * privilege, to make the inner socket of each connection. It never reads what they carry.
 */
#pragma once

#include "ipc/helper.h"
#include "policy/publish.h"

/*
 * `gateway` is the gateway's control socket, which the caller must not use meanwhile. Where the
 * sandbox has a network stack of its own, `port_forward` leads to its init, which then makes the
 * inner connections; otherwise it is -1.
 */
int netns_helper_start(int network_namespace, int gateway, int port_forward,
                       const publications *published, const struct caller *caller,
                       struct helper *out);
