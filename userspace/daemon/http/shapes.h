/* Between the values of E2B's protocol and those of the agent's API. */
#pragma once

#include "base/text.h"
#include "daemon/http/visit.h"

/* Refuses a member that is not one of `known`, which spaces divide, unless it asks for nothing. */
int refuse_others(const json_t *object, const char *known);

/* A member that is missing or null is left as null. One of another type is refused. */
int read_member(const json_t *object, const char *key, json_type type, json_t **out);

/* A number of seconds from the body, as milliseconds. */
int read_seconds(const struct visit *visit, const char *key, uint64_t otherwise, uint64_t *out);

/* An object of variables, as a list of NAME=VALUE. */
int read_variables(const json_t *object, const char *key, json_t **out);

/* A path from the client, made absolute from the sandbox's home, without "." and "..". */
int read_path(struct visit *visit, const char *text, const char **out);

/* RFC 3339, as microseconds since 1970; or -1. */
int64_t read_time(const char *text);
int64_t time_now(void);

/* Adds the labels that stand for metadata to a map of the API; and the way back. */
int metadata_to_labels(const json_t *metadata, json_t *labels);
int label_add(json_t *labels, const char *key, const char *value);

/* E2B's SandboxDetail for a Sandbox. Null when out of memory. */
json_t *sandbox_to_json(struct visit *visit, const json_t *sandbox);

/* The same with its tokens. */
int sandbox_with_tokens(struct visit *visit, const json_t *sandbox, json_t **out);

/* The same for a Snapshot. Its id is NAME:default, or among replicas NAME:rNUMBER. */
json_t *snapshot_to_json(struct visit *visit, const json_t *snapshot);

/* Returns 1 if `id` has that form, and otherwise gives it as it is. */
int snapshot_id_parse(struct visit *visit, const char *id, const char **name, int *replica);

static inline bool sandbox_is_paused(const json_t *sandbox)
{
    return text_is(json_member(sandbox, "state") ?: "", "paused");
}
