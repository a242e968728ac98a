/* HTTP/2 on a wire, towards a client or an upstream. nghttp2 does the protocol. */
#pragma once

#include "gateway/exchange.h"
#include "gateway/wire.h"

/* `dialled` is what a client connected to, and must outlast this; null towards an upstream. */
struct http2 *http2_new(struct wire *wire, const struct origin_server *dialled);

/* Lets go of every exchange. */
void http2_free(struct http2 *http2);

/* Does all that can be done without waiting. False when the connection is over. */
bool http2_pump(struct http2 *http2);

bool http2_is_idle(const struct http2 *http2);

/* Towards an upstream: whether it takes another request, and sending one. */
bool http2_has_room(const struct http2 *http2);
int http2_send(struct http2 *http2, struct exchange *exchange);
