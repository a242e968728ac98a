/*
 * A short-lived child in a sandbox's network namespace. It sets up TPROXY there and hands the
 * sockets to the gateway, which stays outside. A process cannot leave a user namespace that it has
 * entered.
 */
#pragma once

/* `gateway` is the gateway's control socket. It returns when the child has ended. */
int netns_helper_run(int network_namespace, int gateway);
