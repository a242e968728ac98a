/*
 * Runs tar and umoci on an image, which is hostile. Each runs as the caller with no capability and
 * no network, in a root where only the folder that it fills can be written.
 */
#pragma once

#include "base/caller.h"
#include "image/oci_image.h"

/* Paths are real and absolute, and `target` is an empty folder. */
int unpack_archive(struct arena *arena, const struct caller *caller, const char *archive,
                   const char *target);

/* Makes `target`/root, and checks the digest of each layer. */
int unpack_layers(struct arena *arena, const struct caller *caller, const char *layout,
                  const struct oci_manifest *manifest, const char *target);
