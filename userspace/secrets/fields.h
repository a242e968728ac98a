/* The fields of a JSON file, by paths such as "tokens.access_token". */
#pragma once

#include "base/arena.h"
#include "base/json.h"

/* An object, with or without a byte order mark. No error quotes the text. */
int fields_parse(struct blob text, json_t **out);

/* Null if it is missing or null, and for a null `path`. */
json_t *field_get(const json_t *top, const char *path);

/* Null too if it is empty or no text. */
const char *field_text(const json_t *top, const char *path);

/* Takes over `value`. With null the field is removed, and with a null `path` nothing changes. */
int field_set(json_t *top, const char *path, json_t *value);

/* When a JSON Web Token expires, in seconds since 1970; or 0 if it is none. */
int64_t token_expiry(const char *token);
