/* Builds the sandbox's view of the filesystem from a plan's mounts. */
#pragma once

#include "policy/plan.h"

/*
 * A detached copy of the host's tree for a MOUNT_HOST, with the mount's rights. With `idmap`, a
 * user namespace, the owners of its files are translated; otherwise pass -1.
 */
int rootfs_open_tree(const struct mount *mount, int idmap);

/*
 * Makes the mounts and moves the calling process into them. It must have a mount namespace of its
 * own. `trees` has, for each mount, a tree that was opened beforehand, or -1.
 */
int rootfs_enter(const struct plan *plan, const int *trees);
