/* Single entries of a layer. Only a layer's owner calls these, for a tree that is standing still.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define OPAQUE_ATTRIBUTE "user.overlay.opaque"
/* Without it, overlayfs lists the whiteouts of a folder that no other layer has. */
#define ORIGIN_ATTRIBUTE "user.overlay.origin"

bool folder_is_opaque(int parent, const char *name);
int folder_mark(int folder, const char *attribute, const char *value);

int file_checksum(int folder, const char *name, uint32_t *out);

/* The owner, the mode, the user's attributes, access lists and times, between two open files. */
int attributes_copy(int source, const struct stat *status, int target);

/*
 * Copies what is not a folder. A socket or a device becomes a whiteout. `links` is a scratch folder
 * beside `target`, through which a file's several names get one copy.
 */
int entry_copy(int folder, const char *name, const struct stat *status, int target, int links);
