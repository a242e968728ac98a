/* Real values go into requests here, and nowhere else. */
#pragma once

#include "gateway/flow.h"
#include "gateway/gateway.h"
#include "gateway/scrub.h"
#include "netrules/remedy.h"

struct secret {
    const char *name, *placeholder;
    const char *header; /* "Name: text with {}", or null */
    const char *query;  /* the name of a parameter, or null */

    const char *value;     /* null for a login that the user lacks */
    const char *parameter; /* `query` and the value, as a URL has them */
    struct field field;    /* `header` with the value in it, or else a Bearer token */
    echoes echoes;         /* the texts in which a reply might give the value back */
    size_t present_echoes; /* the first of those; the others are of the value before */
};

/* A secret of the host to which a request goes. */
struct secret_use {
    const struct secret *secret;
    const char *rule;
    size_t count;   /* how often the value is in the request */
    bool in_header; /* the client put the placeholder in the secret's own header */
    bool in_query;  /* its parameter has been written */
};

typedef VEC(struct secret_use) secret_uses;

/* On failure it stays as it was. */
int secret_set_value(struct arena *arena, struct secret *secret, const char *value);

/*
 * Puts the values in place of the placeholders in the headers of a request, and adds to `list` the
 * new texts that hold one. Sets each secret's own header and parameter. With `always`, a request
 * that has no placeholder gets a value too.
 */
int secrets_inject(secret_uses *uses, struct flow *request, bool always, echoes *list);

/* Where a request brings the placeholder of a secret that lists its requests, --allow would not do.
 */
void secret_amend_remedy(const struct gateway *gateway, const struct flow *request,
                         const char *host, char remedy[REMEDY_SIZE]);

/* What a header's value holds in Basic authentication. Leaves null if it is no such value. */
int basic_decode(struct arena *arena, const char *value, struct blob *out);
