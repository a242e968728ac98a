/* One client's HTTP/2 connection. */
#pragma once

#include "daemon/frontend/call.h"

#define CONNECTION_CALLS_MAX 256
#define CONNECTION_INPUT_MAX (32 << 20)

struct connection {
    struct event_base *loop;
    int fd, link;
    uint64_t patience;   /* milliseconds that a client may stall */
    bool ends_with_link; /* the calls of a key must not go on where it could not be revoked */
    nghttp2_session *session;
    struct evbuffer *out;
    loop_event *readable, *writable, *quiet, *link_closed;
    TAILQ_HEAD(, call) calls;
    size_t buffered; /* input of all calls */
    bool greeted, ended;
};

/* The members up to `ends_with_link` are set. It ends the loop when it ends. Close it in any case.
 */
int connection_open(struct connection *connection);
void connection_close(struct connection *connection);

void connection_receive(struct connection *connection, const uint8_t *data, size_t size);

/* Lets every call go on, and sends what there is. Calls may be freed. */
void connection_settle(struct connection *connection);

/* Has the call's output sent, and after it the status if the call has finished. */
void connection_respond(struct connection *connection, struct call *call);
