/* Real values go into requests here, and nowhere else. */
#pragma once

#include "gateway/flow.h"
#include "gateway/scrub.h"

struct secret {
    const char *name, *placeholder;
    const char *header; /* "Name: text with {}", or null */

    const char *value;
    struct field field; /* `header` with the value in it, or else a Bearer token */
    swaps echoes;       /* the forms in which a reply might give the value back */
};

int secret_set_value(struct arena *arena, struct secret *secret, const char *value);

/*
 * Puts the value in place of the placeholder in the headers of a request to one of the secret's
 * hosts, and adds to `echoes` what the reply must not hold. Returns 1 if the value is now in the
 * request. With `always`, a request that has no placeholder gets the value too.
 */
int secret_inject(const struct secret *secret, struct flow *request, bool always, swaps *echoes);
