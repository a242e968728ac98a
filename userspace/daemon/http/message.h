/* One HTTP/1 request or response as it is read. llhttp does the parsing. */
#pragma once

#include <llhttp.h>

#include "daemon/http/duplex.h"

#define HTTP_HEAD_MAX (32 << 10)

struct http_field {
    const char *name, *value;
};

struct http_message {
    llhttp_t parser;
    struct arena arena;
    struct evbuffer *token;      /* the part of the head that is being read */
    struct evbuffer *body;       /* what has come of it, for the owner to drain */
    const char *target, *reason; /* of a request; of a response, or null */
    VEC(struct http_field) fields;
    size_t head_size;
    int failure;
    bool is_bodiless; /* a response to HEAD */
    bool has_head, is_complete, keeps_alive;
    int64_t length; /* as the head states it, or -1 */
};

/* It starts out zeroed, may be begun again, and must not move. */
int http_message_begin(struct http_message *message, llhttp_type_t type);
void http_message_close(struct http_message *message);

/* Takes from `in`. It stops at the end of the head, of the message, and when `body` is full. */
int http_message_read(struct http_message *message, struct evbuffer *in, bool at_end);

/* The first of that name, or null. */
const char *http_field(const struct http_message *message, const char *name);

/* Undoes the escapes of a form. A NUL is refused, and so is what is not UTF-8. */
int http_unescape(struct arena *arena, struct blob text, bool plus_is_space, const char **out);

/* Reads NAME=VALUE&..., and unescapes each part `rounds` times. The first of a name counts. */
int http_read_query(const char *query, int rounds, json_t **out);
