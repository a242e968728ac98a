/* The supervisor's requests, which ipc/protocol.h lists. */
#pragma once

#include "gateway/gateway.h"

/* Serves one request. It is -EPIPE once the supervisor has gone. */
int control_serve(struct gateway *gateway, int socket);
