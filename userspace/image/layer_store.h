/*
 * A folder of layers, and of the records that name them. The image cache is one, and the snapshots
 * are another.
 *
 *   layers/ID/tree/         the files, in overlayfs's format; they never change
 *   layers/ID/about.json    their "bytes" and "entries"
 *   records/NAME.json       an image or a snapshot, with the ids of its "layers", lowest first
 *   users/KEY               a symlink to another store, whose records' "image_layers" are here
 *
 * A layer is made under a name that starts with a dot, and renamed once it is on disk. A record is
 * replaced in one step. Whoever uses a layer holds a shared lock on its folder, and a layer that
 * nobody holds and no record names is garbage.
 *
 * Call these with the caller's access to files.
 */
#pragma once

#include "base/caller.h"
#include "base/json.h"

#define LAYER_ID_SIZE 96
#define LAYER_TREE "tree"
#define LAYER_WORK "work" /* of a draft, for overlayfs */
#define STORE_LAYERS "layers"
#define STORE_RECORDS "records"
#define STORE_USERS "users"

struct layer_store {
    struct arena *arena;
    const struct caller *caller;
    const char *path; /* real; null while it is not open */
    int fd;
};

struct held_layer {
    char id[LAYER_ID_SIZE];
    int folder; /* open and locked */
};

typedef VEC(struct held_layer) held_layers;

/* Without `create`, a store that is not there is -ENOENT. */
int layer_store_open(struct arena *arena, const struct caller *caller, const char *path,
                     bool create, struct layer_store *out);
void layer_store_close(struct layer_store *store);

#define SCOPED_LAYER_STORE SCOPED(layer_store_close) struct layer_store

bool layer_id_is_sound(const char *id);

/* Adds that layer to `list`. One that is not there is -ENOENT. */
int layer_hold(const struct layer_store *store, const char *id, held_layers *list);
int layers_hold(const struct layer_store *store, const json_t *ids, held_layers *list);
void layers_release(held_layers *list);
json_t *layers_to_json(const held_layers *list);

/* Adds a new, empty layer to `list`. It is garbage once released, unless it has been committed. */
int layer_draft(const struct layer_store *store, held_layers *list);

/* The tree must be on disk already. With a null `id` it gets a random one. */
int layer_commit(const struct layer_store *store, struct held_layer *draft, const char *id,
                 const json_t *about);

/* Null if it cannot be read. */
json_t *layer_about(const struct layer_store *store, const char *id);

int store_record_read(const struct layer_store *store, const char *name, json_t **out);
int store_record_write(const struct layer_store *store, const char *name, const json_t *record);
int store_record_remove(const struct layer_store *store, const char *name);

/* Notes a use, in the time that store_records() gives. */
void store_record_touch(const struct layer_store *store, const char *name);

/* An object of the records whose names start with `prefix`, each with the time of its last "use" in
 * nanoseconds. */
int store_records(const struct layer_store *store, const char *prefix, json_t **out);

/* From now on the records of `user` keep their "image_layers" in `store`. */
int layer_store_add_user(const struct layer_store *store, const struct layer_store *user);
