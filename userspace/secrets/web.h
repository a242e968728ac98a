/* A small HTTP client that waits for its answer: all that Vault and a token server need. */
#pragma once

#include "base/arena.h"

#define WEB_BODY_MAX (1 << 20)

struct web_request {
    const char *server;  /* http[s]://HOST[:PORT] */
    const char *ca_file; /* null for the host's store */
    const char *method, *path;
    const char *headers; /* whole lines */
    const char *body;
    const struct proxy *proxy; /* or null */
};

/* Percent-encodes all but unreserved characters and those in `kept`. Null when out of memory. */
char *web_escape(struct arena *arena, const char *text, const char *kept);

struct web_response {
    int status;
    struct blob body;
};

int web_call(struct arena *arena, const struct web_request *request, struct web_response *out);

/* Reads the bytes of a connection that has ended. */
int web_parse(struct arena *arena, struct blob bytes, struct web_response *out);
