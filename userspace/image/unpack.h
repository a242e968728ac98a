/* Runs bailey-unpack on a part of an image, as the owner of the cache's layers. */
#pragma once

#include "image/delta.h"
#include "image/layer_store.h"
#include "image/owner.h"

struct unpacking {
    const struct layer_store *cache;
    const struct layer_owner *owner;
    const char *mode; /* "layer", "archive" or "owners" */
    int source;
    const char *digest;    /* of a layer */
    struct tree_size room; /* the most that it may hold */
    const char *activity;  /* shown on a terminal */
    /* Null, or the layers that it changes. It is -EXDEV where the cache can have no overlay. */
    const held_layers *below;
    const struct held_layer *draft; /* what it fills */
};

/* `size` is that of the whole draft, which is then on disk. With null it is not flushed. */
int unpack(const struct unpacking *job, struct tree_size *size);
