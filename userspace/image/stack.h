/*
 * Mounts layers as one tree. The layers' owner makes the overlay, so whatever that copies or writes
 * later, it does with no rights on the host.
 */
#pragma once

#include "image/layer_store.h"

#define STACK_LAYERS_MAX 400

/* A folder of the host. Root opens it beforehand, since the layers' owner could not reach it. */
struct stack_folder {
    const char *path; /* null for none */
    int tree;         /* a detached mount of it, or -1 */
};

struct stack_part {
    struct stack_folder folder; /* a store's folder of layers, or with no `layers` a root folder */
    const held_layers *layers;
};

struct stack {
    struct stack_part image, snapshot;
    /* Where changes go: LAYER_TREE and LAYER_WORK in this, or else in a new tmpfs of `size`. */
    struct stack_folder top;
    uint64_t size;
};

/* For root it opens the folder, through `idmap` unless that is -1. */
int stack_folder_open(const struct caller *caller, const char *path, bool writable, int idmap,
                      struct stack_folder *out);
void stack_close(struct stack *stack);

#define STACK_NONE                                                                                 \
    ((struct stack){.image.folder.tree = -1, .snapshot.folder.tree = -1, .top.tree = -1})

/*
 * Only within owner_call(), whose process it gives a mount namespace. It opens the tree as a
 * detached mount, and the folder that takes its changes.
 */
int stack_mount(const struct stack *stack, int *merged, int *upper);
