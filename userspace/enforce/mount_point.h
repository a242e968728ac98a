/* The entries that a plan's mounts need: mount points, symlinks and made-up files. */
#pragma once

#include "base/text.h"
#include "enforce/rootfs.h"

static inline bool is_shared_scratch(const char *path)
{
    return text_has_word("/tmp /var/tmp /dev/shm", ' ', path);
}

/* Writes a MOUNT_FILE's content to a new file. It fails with errno. */
int mount_file_write(int folder, const char *path, const struct mount *mount,
                     const struct late_file *stores);

/* For a tree of our own, where nothing untrusted has been. */
int mount_point_make(struct arena *arena, int root, const struct mount *mount,
                     const struct late_file *stores);

/* For a lasting home, which a task may be writing. A file is left empty. */
int mount_point_make_in_home(int root, const struct mount *mount);

/* For the overlay of an image or a snapshot, which may hold anything and is not yet in use. */
int mount_points_make_in_layers(struct arena *arena, int layers, const struct tree_plan *plan);
