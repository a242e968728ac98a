/* A TCP connection that waits for the user's answer. Nothing is read from it, or sent on. */
#pragma once

#include "gateway/wire.h"

/* Takes over a wire whose wait is over. The route says what came of it. */
typedef void hold_done(struct wire *client, const struct route *route);

/* Takes over `client`. `done` does not run if the client leaves, or client.h takes it over. */
void hold_open(struct wire *client, const struct route *route, hold_done *done);
