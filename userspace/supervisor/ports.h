/*
 * Published ports. The supervisor listens on the host's loopback, the init makes each inner
 * connection, and the gateway joins the two, so that it counts and reports them. Root reads none of
 * what they carry.
 */
#pragma once

#include "supervisor/state.h"

/* Publishes all of them, or none. The sandbox must have a gateway. */
int ports_publish(struct supervisor *supervisor, const publications *wanted);
void ports_close(struct supervisor *supervisor);
