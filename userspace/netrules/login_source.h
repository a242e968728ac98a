/*
 * A secret that another program keeps for its user: a key or an OAuth login in a JSON file of that
 * program's. docs/logins.md describes each key.
 */
#pragma once

#include "base/arena.h"

/* In a source's text, what comes before the JSON object that has these keys. */
#define LOGIN_PREFIX "login:"

/* Any text may be null. Those from `token` to `keep` name fields of the file, as in "a.b". */
struct login_source {
    const char *variable; /* if it is set, its value is taken and the file is not read */
    const char *file;     /* as base/home_path.h reads it */
    const char *token, *refresh_token, *id_token, *expires_at, *refreshed_at;
    strings keep;
    const char *token_url, *client_id, *client_secret, *encoding;
    const char *lock; /* a folder that the program makes while it refreshes; also a home path */
};

int login_source_parse(struct arena *arena, const char *json, struct login_source *out);

/* The value of its variable, or null if that is unset or empty. */
static inline const char *login_variable(const struct login_source *login)
{
    const char *value = login->variable ? getenv(login->variable) : NULL;

    return value && *value ? value : NULL;
}
