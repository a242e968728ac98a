/* The kernel that a microVM boots: the one that BAILEY_KERNEL names, or the host's newest. */
#pragma once

#include "plan/plan.h"

struct guest_kernel {
    const char *image;
    const char *modules; /* their folder; null if it has none, and so needs all built in */
};

int guest_kernel_find(const struct plan *plan, struct guest_kernel *out);
