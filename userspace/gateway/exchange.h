/*
 * One request and its answer. The client's connection (the front) and the upstream's (the back)
 * each hold a reference, and it is freed when both have released it.
 *
 *     client -> request -> upstream -> response -> (secrets taken out) -> reply -> client
 */
#pragma once

#include <zlib.h>

#include "gateway/flow.h"
#include "gateway/messages.h"
#include "gateway/range.h"
#include "gateway/route.h"

/* What a client connected to. Without a name in the route, that is the forwarder. */
struct origin_server {
    struct route route;
    bool tls;
};

struct exchange {
    struct arena arena;
    struct gateway *gateway;
    struct flow request, response, reply;

    loop_event *front; /* null once the client has let go */
    loop_event *back;  /* null until an upstream is connected, and once it has let go */
    bool held_by_back;
    TAILQ_ENTRY(exchange) link; /* while it waits for a dial */

    struct url url;     /* where the request is for, once `shown` is set */
    struct asker asker; /* it is not routed while this waits */

    bool routed;      /* the request has been judged */
    bool refused;     /* the reply is our own */
    bool unprocessed; /* the server says that it did nothing, so the client may send it again */
    bool unsent;      /* its connection ended before any of it was written */
    bool retried, offers_h2;
    bool drops_cookies; /* those that the response sets */
    struct origin_server server;
    const char *rule, *shown; /* for events */

    size_t head_cost; /* the size of the request's head before secrets went into it */
    struct scrubber scrubber;
    struct messages messages;
    struct range range;
    z_stream *inflater;
    struct evbuffer *inflated;
    bool inflates_in_blocks; /* of one size, which says nothing of how well they compressed */
};

/* Whether its host has a secret, so that the reply is searched. */
static inline bool exchange_is_watched(const struct exchange *exchange)
{
    return exchange->scrubber.echoes.count > 0;
}

/* Null when out of memory. */
struct exchange *exchange_new(struct gateway *gateway, loop_event *front);

void exchange_release_front(struct exchange *exchange);

/* A response that has not ended is now a failure, which `cause` explains. */
void exchange_release_back(struct exchange *exchange, const char *cause);

/* Reports the refusal, and answers with it. Once a reply has begun, breaks that instead. */
void exchange_refuse(struct exchange *exchange, const struct refusal *refusal);

/* Refuses a request that could not be read, for the latest error. -EPERM gives a 403. */
void exchange_reject(struct exchange *exchange, int error);

/* Whether the request may be sent again on another connection. */
bool exchange_may_retry(const struct exchange *exchange);
