/* Puts copy-on-write layers over the writable grants, for a run whose changes are reviewed. */
#pragma once

#include "plan/plan.h"

/* The folder that holds the layers, as a detached mount. `idmap` is as for rootfs_open_tree(). */
int overlay_open_layers(const char *path, int idmap);

/*
 * In the sandbox's mount namespace, before its root is built: gives each mount that lies in a
 * reviewed grant a tree from that grant's overlay. `layers` and any of `trees` may be -1.
 */
int overlay_cover(const struct plan *plan, const char *path, int layers, int *trees);
