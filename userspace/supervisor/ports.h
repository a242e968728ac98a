/*
 * Published ports. The supervisor listens on the host's loopback, the init makes each inner
 * connection, and the gateway joins the two, so that it counts and reports them. Root reads none of
 * what they carry.
 */
#pragma once

#include "supervisor/state.h"

/* Connections are served once the sandbox has a gateway. One that is published already stays. */
int ports_publish(struct supervisor *supervisor, const struct publication *publication);

/* Each as HOSTPORT:PORT. Null when out of memory. */
json_t *ports_describe(const struct supervisor *supervisor);

/* Keeps only the first ones. The others must not have had a step in which to take a connection. */
void ports_withdraw(struct supervisor *supervisor, size_t kept);
void ports_close(struct supervisor *supervisor);
