/* Saves a sandbox's files as a snapshot. These calls wait, so a process of its own makes them. */
#pragma once

#include "image/image.h"

struct saving {
    struct sandbox_layers *layers; /* with its owner open; `saved` is brought up to date */
    struct delta_source sources[DELTA_SOURCES];
    int inventory;  /* an empty file, which gets the new one */
    json_t *record; /* all but its "layers"; without a "name" it is not stored */
    uid_t owner;    /* of the snapshot */
    uint64_t quota; /* the bytes that the owner's snapshots may take; 0 for no limit */
    held_layers made;
};

/* Copies what has changed. The sandbox must stand still meanwhile, and may go on afterwards. */
int save_copy(struct saving *saving);

/* Puts the copy on disk, and completes and stores the record. */
int save_commit(struct saving *saving);
