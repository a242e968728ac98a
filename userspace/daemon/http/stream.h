/* The waiting that the streams of the Connect protocol have in common. */
#pragma once

#include "daemon/http/agent.h"

/* The milliseconds that the client gave the call, or 0. */
uint64_t stream_timeout(const struct visit *visit);

/*
 * As agent_receive(). While nothing comes it sends `keepalive`, a JSON text, so that no proxy takes
 * the stream for idle. At `deadline`, unless that is 0, it fails.
 */
int stream_receive(struct visit *visit, const char *keepalive, uint64_t deadline, void *out);
