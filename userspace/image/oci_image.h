/* The JSON documents of an OCI image layout. */
#pragma once

#include "base/arena.h"

#define OCI_HEX_SIZE 65

struct oci_blob {
    const char *hex; /* of its SHA-256 */
    const char *type;
    int64_t size;
};

struct oci_manifest {
    struct oci_blob config;
    VEC(struct oci_blob) layers;
};

/* Picks the one entry for this machine. `tag` may be null. */
int oci_parse_index(struct arena *arena, struct blob text, const char *tag, struct oci_blob *out);
bool oci_is_index(const struct oci_blob *blob);
int oci_parse_manifest(struct arena *arena, struct blob text, struct oci_manifest *out);

/* Gives the image's environment, and refuses an image for another kind of machine. */
int oci_parse_config(struct arena *arena, struct blob text, strings *variables);

/* A manifest with none of Docker's own media types, and an index that names it `tag`. */
const char *oci_write_manifest(struct arena *arena, const struct oci_manifest *manifest);
const char *oci_write_index(struct arena *arena, const char *manifest, const char *tag);

void oci_hash(struct blob text, char hex[OCI_HEX_SIZE]);
