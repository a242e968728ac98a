/*
 * Passes a request on, to a sandbox's port or to another replica. Both messages are parsed and
 * written anew, so a server in a sandbox can neither see nor answer the connection's next request.
 */
#pragma once

#include "daemon/http/visit.h"

/* It marks a request from another replica, which is never passed on again. */
#define FIELD_FORWARDED "Bailey-Forwarded"

/* `length` is that of the body which follows, or -1 for chunks. */
int relay_write_head(struct visit *visit, struct duplex *server, int64_t length);

/* Takes in more of a response, and passes over informational ones. */
int relay_read_response(struct duplex *server, struct http_message *response);

/* The whole exchange, and after an upgrade to WebSocket all that follows. */
int relay(struct visit *visit, struct duplex *server);

int relay_to_port(struct visit *visit, unsigned port);
