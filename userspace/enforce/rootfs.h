/* Builds the sandbox's view of the filesystem from a plan's mounts. */
#pragma once

#include "plan/plan.h"

/*
 * A detached copy of the host's tree for a MOUNT_HOST, with the mount's rights. With `idmap`, a
 * user namespace, the owners of its files are translated; otherwise pass -1.
 */
int rootfs_open_tree(const struct mount *mount, int idmap);

/* A list with room for such a tree for each of `count` mounts. Null when out of memory. */
int *rootfs_trees_new(struct arena *arena, size_t count);
void rootfs_trees_close(int *trees, size_t count);

/* `options` are names and values in turn, and end with null. A flag has null for its value. */
int rootfs_new_filesystem(const char *type, const char *const *options, uint64_t attributes);

/* The tmpfs of a MOUNT_SCRATCH. */
int rootfs_new_scratch(const struct mount *mount);

/* The filesystem of a MOUNT_PROC or a MOUNT_DEVPTS. */
int rootfs_new_kernel_folder(const struct mount *mount);

/* An empty tmpfs, mounted on "/" where no path leads to it, for work that needs mount points. */
int rootfs_open_bench(void);

/* The content of a MOUNT_FILE that another process is still writing. */
struct late_file {
    int content; /* a memory file */
    int written; /* a pipe that is closed when it is whole, or when the writer has failed */
};

struct tree_plan {
    const mounts *mounts;
    const int *trees; /* for each mount, a tree that was opened beforehand or -1; may be null */
    const struct late_file *stores; /* for the mounts that are `late` */
    const struct tree_plan *inner;  /* a second root, to build on a folder of this one; or null */
    const char *inner_path;
    const int *layers; /* the overlay for MOUNT_LAYERS, as a detached mount; or null */
    bool plain;        /* the root itself has none of noexec, nosuid and nodev */
};

/* Makes the mounts and moves the calling process, which has its own mount namespace, into them. */
int rootfs_enter(struct arena *arena, const struct tree_plan *plan);

/* Shows one folder at a second path, read-only. */
int rootfs_mirror(const char *source, const char *target);
