/*
 * The sandbox inside a guest. All that is the same for every policy is made before the guest is
 * saved: its namespaces, root, link and filter, and the same init as on every substrate. That then
 * waits for a FRAME_CONFINE with a struct confinement.
 */
#pragma once

#include "vm/guest/boot.h"

#define GUEST_SHARED_MEMORY (128 << 20) /* the size of /dev/shm until it is changed */

struct guest_sandbox {
    int channel, fuse, tap;
    int shared_memory; /* its mount */
};

int guest_sandbox_start(const struct guest *guest, struct guest_sandbox *out);
