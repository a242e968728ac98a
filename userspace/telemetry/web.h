/* /metrics, /healthz and /readyz. */
#pragma once

#include "ipc/loop.h"

/* Serves until the link to the manager closes. A client may take `patience` milliseconds. */
int web_serve(struct event_base *loop, int listener, int link, uint64_t patience);
