/*
 * Snapshots. Each is a record, named OWNER.NAME, in a store of its own. It has:
 *
 *   format          "bailey-snapshot-1"
 *   name, owner, created, sandbox
 *   layers          its own, lowest first, with the sandbox's files at their paths inside
 *   home            the path of the home among them
 *   image           the policy's text, where the sandbox had one; and then also:
 *   image_layers    those of the cache that lie below, or else root_folder
 *   start           as in the image's record
 *   writable_root   whether the layers hold changes to the image
 *   other_users     whether files may belong to subordinate ids
 *   policy          the installed policy, where an agent made the sandbox
 *
 * It holds no rule, and nothing in it comes from the sandbox but the layers' files.
 */
#pragma once

#include "image/layer_store.h"

#define SNAPSHOT_FORMAT "bailey-snapshot-1"

/* More would slow every start, so two are merged. */
#define SNAPSHOT_LAYERS_MAX 4

int snapshot_store_open(struct arena *arena, const struct caller *caller, bool create,
                        struct layer_store *out);

/* The name of its record. It checks `name`. */
int snapshot_key(struct arena *arena, uid_t owner, const char *name, const char **out);

/* Refuses a record that is not as described above. */
int snapshot_check(const json_t *record);

int snapshot_read(const struct caller *caller, uid_t owner, const char *name, json_t **out);

/* The members of a Snapshot in api/agent.proto. Null when out of memory. */
json_t *snapshot_describe(const struct layer_store *store, const json_t *record);

/* An array of those, oldest first. */
int snapshots_list(const struct caller *caller, uid_t owner, json_t **out);

/* Its layers stay until snapshots_collect(). */
int snapshot_remove(const struct caller *caller, uid_t owner, const char *name);
int snapshots_collect(const struct caller *caller);
