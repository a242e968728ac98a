/* Secrets from Vault, and the leases that come with dynamic ones. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

/* Of a lease or the token, in milliseconds on the boot clock. */
struct vault_term {
    int64_t renew_at; /* 0 if it is not to be renewed */
    int64_t expires_at;
};

struct vault_read {
    const char *path;
    json_t *answer;
    const json_t *fields;
    const char *lease; /* null without one */
    struct vault_term term;
};

struct vault {
    struct arena *arena;
    const char *server, *headers;
    struct vault_term token;
    VEC(struct vault_read) reads;
};

/*
 * Reads PATH#FIELD. A path is read once, so a user name and its password come from one lease. It
 * fails, and takes no lease, if the token could not revoke that.
 */
int vault_fetch(struct vault *vault, const char *reference, const char **value);

/*
 * One request to /v1/PATH, which with a body is a PUT. `answer` gets null where Vault sends
 * nothing. It is -EACCES if the token may not, and -EREMOTEIO for any other refusal.
 */
int vault_call(const struct vault *vault, const char *path, const json_t *body, json_t **answer);
