/* Secrets from Vault, and the leases that come with dynamic ones. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "base/arena.h"

struct vault_read {
    const char *path;
    json_t *answer;
    const json_t *fields;
    const char *lease; /* null without one */
    time_t renew_at;   /* on the boot clock; 0 if it is not to be renewed */
    time_t expires_at;
};

struct vault {
    struct arena *arena;
    const char *server, *headers;
    VEC(struct vault_read) reads;
};

/* Reads PATH#FIELD. A path is read once, so a user name and its password come from one lease. */
int vault_fetch(struct vault *vault, const char *reference, const char **value);

bool vault_has_leases(const struct vault *vault);

/* Renews each lease that is due. Returns the milliseconds until the next, or -1 for never. */
int vault_renew(struct vault *vault);

/* Revokes every lease. */
int vault_revoke(struct vault *vault);
