/*
 * A short-lived child that sets up TPROXY in a sandbox's network namespace. A process cannot leave
 * a user namespace that it has entered.
 */
#pragma once

#include "ipc/message.h"

/* It returns when the child has ended. `out` then has the sockets of each address family. */
int netns_helper_run(int network_namespace, struct message *out);
