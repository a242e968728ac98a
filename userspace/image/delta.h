/*
 * Makes layers from the files of a sandbox. Those are hostile, so no symlink is followed, no device
 * or setuid bit is kept, and holes and hard links stay what they are.
 *
 * An inventory lists each entry with what tells that it has changed. A delta is a layer with only
 * what differs from the last inventory, so its cost follows the change and not the tree.
 */
#pragma once

#include "base/json.h"
#include "enforce/id_map.h"

struct tree_size {
    uint64_t bytes, entries;
};

json_t *tree_size_to_json(struct tree_size size);
struct tree_size tree_size_of(const json_t *json);

/* Measures a tree, and waits until it is on disk. */
int tree_settle(int tree, struct tree_size *out);

struct delta_source {
    int folder;       /* -1 for none */
    const char *path; /* in the layer. "/" is an overlay's upper folder, and others are plain. */
};

#define DELTA_SOURCES 2

struct delta {
    struct delta_source sources[DELTA_SOURCES]; /* nothing may be changing them */
    struct identity owner;                      /* the sandbox's user, as this process sees it */
    int before;                                 /* the last inventory, or -1 */
    int after;                                  /* an empty file, for the new one */
    int draft; /* a layer's folder, or -1 to make only the inventory */
};

/* Returns 1 if anything has changed. */
int delta_write(const struct delta *delta);

/* Lays a layer over a draft, with hard links in place of copies. Both are layers' folders. */
int layer_fold(int layer, int draft);
