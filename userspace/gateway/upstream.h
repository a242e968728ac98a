/* Connections that carry requests to servers, and the pool that keeps them between requests. */
#pragma once

#include "gateway/exchange.h"
#include "gateway/wire.h"

/* Becomes the back of an exchange that has been allowed, and sends it to `exchange->server`. */
void upstream_send(struct exchange *exchange);

/* For a connection that is done with an exchange: sends it again if that is safe, or ends it. */
void upstream_let_go(struct exchange *exchange, const char *cause);

/* Takes into the pool a plain connection on which nothing has been sent. */
void upstream_adopt(struct wire *wire);
