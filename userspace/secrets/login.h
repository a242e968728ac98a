/* A key or an OAuth login in another program's file, which that program may change at any time. */
#pragma once

#include "base/json.h"
#include "netrules/login_source.h"

#define LOGIN_BYTES_MAX (32 << 20)

/* Times are in milliseconds since 1970. */
struct login {
    const char *name, *placeholder; /* its secret's */
    size_t place;                   /* of that secret in the policy */
    struct login_source source;
    const struct proxy *proxy; /* the host's, or null */
    const char *path, *lock;   /* on the host; either may be null */
    const char *inside;        /* the file's path from the sandbox's home, or null */

    json_t *content;    /* the file as it was last read */
    const char *value;  /* null if there is none */
    int64_t refresh_at; /* 0 for never */
    bool has_failed;    /* to be refreshed, and has said so */
};

int login_open(struct arena *arena, struct login *login);

/* Reads the file into `*content`, which stays as it is if there is no file. */
int login_read(const struct login *login, json_t **content);

/* When the token in `content` expires, or 0 if that is not known. */
int64_t login_expiry(const struct login *login, const json_t *content);

/* A value for its field `expires_at`, in seconds if that has seconds in `content`. */
json_t *login_time(const struct login *login, const json_t *content, int64_t time);

/* A value for its field `refreshed_at`. */
json_t *login_time_text(int64_t time);

int64_t login_now(void);
