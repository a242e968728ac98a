/*
 * The filesystem that bounds a sandbox's layer under root: ext4, on a loop device, in a sparse file
 * that has no name. The kernel frees all three with the last mount, so a killed bailey leaves
 * nothing, and no file is removed one by one.
 */
#pragma once

#include "enforce/id_map.h"
#include "enforce/state.h"

/* A smaller one would be mostly metadata. */
#define VOLUME_BYTES_MIN (16 << 20)

/* Returns a detached mount of at most `size` bytes. It is -ENODEV where there is no loop device. */
int volume_open(const struct state *state, const struct caller *caller, uint64_t size,
                struct identity owner);
