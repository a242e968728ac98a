/* Writes in a review's layers before the task starts, which then finds that in place of the host's.
 */
#pragma once

#include <limits.h>

#include "review/review.h"

struct layer_folder {
    const char *path;
    mode_t mode;
};

struct layers {
    struct review *review;
    int fd;
    VEC(struct layer_folder) made; /* each can be written until layers_finish() */
};

/* Where a path is in the layers: the folder, which the caller closes, and the name in it. */
struct layer_place {
    int folder;
    char name[NAME_MAX + 1];
};

void layer_place_close(struct layer_place *place);

#define SCOPED_PLACE(name) SCOPED(layer_place_close) struct layer_place name = {.folder = -1}

/* The folders on the way are made as the host has them, so that they are no change. */
int layers_reach(struct layers *layers, const char *path, struct layer_place *out);

/* Makes the layers show the task's version of a change, after those above it. */
int layers_put_change(struct layers *layers, const struct change *change);

/* Gives the folders their modes. */
int layers_finish(struct layers *layers);
