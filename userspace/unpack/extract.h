/* Unpacks a tar stream into the current root. The caller has changed that to the target. */
#pragma once

#include "base/arena.h"

/* On a file that the image gives to another user or group than root: UID:GID. */
#define OWNER_ATTRIBUTE "user.bailey.owner"

struct extraction {
    int source;
    /*
     * For a layer, the SHA-256 of its uncompressed tar. Its whiteouts then apply, and its modes are
     * kept. Null for an archive that holds an image.
     */
    const char *digest;
    uint64_t bytes, entries; /* the most that it may hold */
};

/* Loads what the rest needs from the host, so it comes before the change of root. */
int extract_prepare(void);
int extract(const struct extraction *job);

enum entry_meaning {
    ENTRY_IS_FILE,
    ENTRY_IS_ROOT,
    ENTRY_IS_WHITEOUT, /* the path is what it removes */
    ENTRY_IS_OPAQUE,   /* the path is the folder that it empties */
};

/* Returns the meaning of a layer's entry, and gives an absolute path with no . or .. in it. */
int extract_read_name(struct arena *arena, const char *name, char **path);
