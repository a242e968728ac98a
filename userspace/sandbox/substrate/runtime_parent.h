/* The enclosure's child under a runtime: it starts the runtime, and hands over the init's channel.
 */
#pragma once

#include "sandbox/substrate/runtime.h"

struct keeper {
    const struct runtime *runtime;
    mounts stage;
    int *trees;          /* for each mount of the stage */
    const char *program; /* the runtime, on the stage */
};

/* An enclosure's body, for a struct keeper. */
int keeper_run(const struct sandbox *sandbox, const int *trees, int supervisor,
               const void *context);
