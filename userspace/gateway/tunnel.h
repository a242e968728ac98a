/* Relays bytes between two sockets with splice(), without reading them. */
#pragma once

#include "gateway/wire.h"

/*
 * Takes over a client whose route has been admitted, and connects it. Where the route has a name,
 * the client's first bytes must agree with it.
 */
void tunnel_open(struct wire *client, const struct route *route);

/* Takes over two wires that are connected already. */
void tunnel_join(struct wire *one, struct wire *other);
