/*
 * One HTTP message on its way through, in a form that belongs to no version of the protocol.
 * What is sent on is always written afresh from this, so both ends see the message that was judged.
 */
#pragma once

#include "gateway/buffer.h"

#define LENGTH_UNKNOWN (-1)

struct field {
    const char *name, *value;
};

typedef VEC(struct field) fields;

struct flow {
    struct arena *arena;
    const char *method, *target, *authority; /* of a request */
    int status;                              /* of a response */
    const char *reason;
    fields fields, trailers; /* without hop-by-hop and framing fields */
    size_t head_size;
    int64_t length; /* what Content-Length says */
    struct evbuffer *body;

    bool has_head;
    bool bodiless; /* no body follows, whatever `length` says */
    bool ended;    /* the last of it is in `body` and `trailers` */
    bool broken;   /* it will never end, which its receiver must be able to tell */
    bool websocket, expects_continue, drops_trailers;
};

/*
 * Checks a field and copies it in: to the head, or once that is whole, to the trailers.
 * It is -E2BIG past a limit, and -EBADMSG for what could be read in two ways.
 */
int flow_add(struct flow *flow, struct blob name, struct blob value);

/* Forgets the head of an interim response. */
void flow_restart(struct flow *flow);

/* The first value of a field, or null. */
const char *flow_get(const struct flow *flow, const char *name);
void flow_remove(struct flow *flow, const char *name);

/* Leaves one field of that name. The texts are not copied. */
int flow_set(struct flow *flow, const char *name, const char *value);

static inline bool flow_is_drained(const struct flow *flow)
{
    return flow->ended && buffer_is_empty(flow->body);
}

bool is_token(struct blob text);
