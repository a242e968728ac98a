/* HTTP/1.1 to and from a flow, for both directions. llhttp does most of the parsing. */
#pragma once

#include <llhttp.h>

#include "gateway/flow.h"

struct http1_reader {
    llhttp_t parser;
    bool before_version;    /* a request's method and target are yet to be read */
    struct evbuffer *token; /* the part of the head that is being read */
    struct blob name;
    struct flow *flow;
    int failure;
    bool answers_head; /* it reads the response to a HEAD request */
    bool keep_alive;
    bool complete; /* the message has been read; after an upgrade the flow goes on */
    bool raw;      /* upgraded: every byte is body */
};

/* Prepares for one message. The reader starts out zeroed, and may be used again. */
int http1_begin(struct http1_reader *reader, struct flow *flow, llhttp_type_t type);
void http1_free(struct http1_reader *reader);

/* Consumes `in` up to the end of the message, or until the flow's body is full. */
int http1_read(struct http1_reader *reader, struct evbuffer *in, bool at_end);

enum http1_framing {
    HTTP1_UNSTARTED,
    HTTP1_AS_IS, /* by Content-Length, by the end of the connection, or upgraded */
    HTTP1_CHUNKED,
    HTTP1_FINISHED,
};

struct http1_writer {
    enum http1_framing framing;
    bool closes;      /* the head says that the connection ends with this message */
    bool old_peer;    /* HTTP/1.0 has no chunks */
    size_t head_size; /* as it was written */

    /* For a request to a proxy: "http://NAME:PORT", and its Proxy-Authorization or null. */
    const char *origin, *authorization;
};

/* Moves what it can of `flow` to `out`, until that is full. */
int http1_write(struct http1_writer *writer, struct flow *flow, struct evbuffer *out);
