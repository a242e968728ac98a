/* The JSON documents of an OCI image layout, and of Docker's older archive. */
#pragma once

#include "base/arena.h"
#include "base/json.h"

#define OCI_HEX_SIZE 65
#define OCI_LAYERS_MAX 256

struct oci_blob {
    const char *path; /* in the layout */
    const char *hex;  /* of its SHA-256; null in Docker's older archive */
    const char *type;
    int64_t size;
};

struct oci_manifest {
    struct oci_blob config;
    VEC(struct oci_blob) layers;
};

struct oci_config {
    strings layers; /* the SHA-256 of each, uncompressed */
    json_t *start;  /* "env", "command", "folder" and "user"; the caller releases it */
};

/*
 * Picks the entry for this machine. `tag` may be null. In an index that is `nested` all entries
 * are one image, so the first that suits will do.
 */
int oci_parse_index(struct arena *arena, struct blob text, const char *tag, bool nested,
                    struct oci_blob *out);
bool oci_is_index(const struct oci_blob *blob);

int oci_parse_manifest(struct arena *arena, struct blob text, struct oci_manifest *out);

/* The same for the manifest.json that `docker save` wrote before version 25. */
int docker_parse_manifest(struct arena *arena, struct blob text, const char *tag,
                          struct oci_manifest *out);

/* Refuses an image for another kind of machine. */
int oci_parse_config(struct arena *arena, struct blob text, struct oci_config *out);

void oci_hash(struct blob text, char hex[OCI_HEX_SIZE]);
