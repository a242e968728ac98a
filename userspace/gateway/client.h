/*
 * A connection from the sandbox on which each request is judged, with TLS ended here if it has it.
 */
#pragma once

#include "gateway/wire.h"

/*
 * Takes over `wire`. A route without a name is the forwarder. One that awaits approval gets
 * its TLS handshake meanwhile.
 */
void client_serve(struct wire *wire, const struct route *route);
