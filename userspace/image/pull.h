/* Images from registries. skopeo downloads them, as the caller and with the caller's logins. */
#pragma once

#include "image/import.h"

/* With `insecure` the registry may speak plain HTTP, or have any certificate. */
int image_pull(const struct layer_store *cache, const char *name, bool insecure,
               struct cached_image *out);

/* The record of a pulled image, by its name or its digest. It is -ENOENT if there is none. */
int image_find_pulled(const struct layer_store *cache, const char *name, char key[OCI_HEX_SIZE]);
