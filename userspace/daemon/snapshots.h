/* What the manager does for snapshots and forks. The sandbox's supervisor does the saving. */
#pragma once

#include "daemon/manager.h"

/* Each serves the request of its name in ipc/protocol.h, and may take `channel`. */
typedef int request_server(struct manager *manager, const struct principal *principal,
                           const json_t *request, int *channel);

/* For "pause", "resume" and "snapshot". */
request_server snapshots_pass_on;
request_server snapshots_fork, snapshots_serve_list, snapshots_serve_remove;
