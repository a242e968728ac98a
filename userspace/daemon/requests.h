/* All that root does for a client. ipc/protocol.h lists the requests. */
#pragma once

#include "daemon/manager.h"

/* It may take `channel`. */
int requests_serve(struct manager *manager, const struct principal *principal,
                   const json_t *request, int *channel);
int requests_serve_web(struct manager *manager, const json_t *request, int channel);
