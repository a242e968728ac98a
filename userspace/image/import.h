/*
 * Brings images into the cache. An image's record has the format "bailey-image-1", its "name", its
 * "layers", how to "start" it, and the registry's "digest" if it was pulled.
 */
#pragma once

#include "base/locate.h"
#include "image/delta.h"
#include "image/layer_store.h"
#include "image/oci_image.h"

#define IMAGE_FORMAT "bailey-image-1"

/* An image whose layers are held. */
struct cached_image {
    json_t *record;
    held_layers layers;
};

void cached_image_close(struct cached_image *image);

struct image_limits {
    struct tree_size each;
    uint64_t cache;
};

/* Each has a variable that changes it. */
int image_limits_read(struct image_limits *out);

/* The name of the record for an image's whole name, or for whatever else identifies it. */
void image_key(const char *identity, char key[OCI_HEX_SIZE]);

/* It is -ENOENT if the record or one of its layers is not there. */
int image_hold(const struct layer_store *cache, const char *key, struct cached_image *out);

/* Takes a layout or an archive from the cache, where it puts it first if need be. */
int image_import_path(const struct layer_store *cache, const struct location *source,
                      const char *tag, struct cached_image *out);

/* For a layout that was pulled. A blob that is only a hole is -ENODATA if it is needed. */
int image_import_pulled(const struct layer_store *cache, const char *layout, const char *name,
                        const char *digest, struct cached_image *out);

/* Adds the layer in which the image's files have their own owners, and makes it if need be. */
int image_add_owners(const struct layer_store *cache, held_layers *layers);
