/* Turns a policy's `image`, `snapshot` and `writable_root` into a tree that a sandbox can have. */
#pragma once

#include "enforce/state.h"
#include "image/import.h"
#include "image/owner.h"
#include "plan/resolve/resolve.h"

/* For a sandbox that is to run. */
struct layer_request {
    const struct state *state;
    struct identity identity;
    struct subordinate_ids others; /* those that its command may use */
    const json_t *snapshot;        /* null, or the record to take in place of the policy's */
};

/* A sandbox's layers, held and mounted. Without an image or a snapshot it has none. */
struct sandbox_layers {
    struct layer_store cache, snapshots;
    struct cached_image image; /* its record may be null */
    held_layers saved;         /* of the snapshot that it started from, and then of its latest */
    held_layers mounted;       /* those of the first that the latest no longer has */
    held_layers retired[2];    /* the same for those in between, lately and before that */
    uint64_t retired_at;
    json_t *origin;           /* the members of a snapshot's record that say where it came from */
    struct layer_owner owner; /* with the sandbox's ids */
    int merged, upper;
    int inventory; /* of its files as they were last saved, or as bailey made them */
};

#define SANDBOX_LAYERS_NONE                                                                        \
    ((struct sandbox_layers){.cache.fd = -1,                                                       \
                             .snapshots.fd = -1,                                                   \
                             .owner.userns = -1,                                                   \
                             .merged = -1,                                                         \
                             .upper = -1,                                                          \
                             .inventory = -1})

/* Unpacks the image if it is not in the cache yet. Whatever the result, close `layers`. */
int layers_open(const struct policy *policy, const struct caller *caller,
                const struct layer_request *request, struct sandbox_layers *layers,
                struct image *out);

/* It removes the snapshot's layers if only this sandbox kept them. */
void layers_close(struct sandbox_layers *layers);

/* Opens the user namespace in which the store's ids are the sandbox's, unless it is open. */
int layers_need_owner(struct sandbox_layers *layers, const struct caller *caller,
                      const struct layer_request *request);

/* For a question about a policy. The tree stays for as long as the process. */
int image_prepare(const struct policy *policy, const struct caller *caller, struct image *out);

/* What a pulled image of that name is at present, or with none -ENOENT. */
int image_pulled_digest(const struct caller *caller, const char *name, json_t **out);
