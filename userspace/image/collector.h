/* Removes the layers that nothing needs, and keeps the image cache within its bound. */
#pragma once

#include "image/layer_store.h"

/* `freed` may be null, and is otherwise added to. */
int layers_collect(const struct layer_store *store, uint64_t *freed);

/* The bytes of the layers that an array of ids names, apart from those in the set `seen`. */
uint64_t layers_measure(const struct layer_store *store, const json_t *ids, json_t *seen);

/* Whether a sandbox or a snapshot needs the top layer of that image. In doubt, one does. */
bool image_is_in_use(const struct layer_store *cache, const json_t *record);

/* Forgets the images that are not in use, longest unused first, until the rest fit in `bound`. */
int images_trim(const struct layer_store *cache, uint64_t bound);
