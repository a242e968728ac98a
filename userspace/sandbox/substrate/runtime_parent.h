/* The sandbox's first process under a runtime: it starts the runtime, and hands over the init's
 * channel.
 */
#pragma once

#include "sandbox/substrate/runtime.h"

struct runtime_parent {
    const struct runtime *runtime;
    mounts stage;
    int *trees;          /* for each mount of the stage */
    const char *program; /* the runtime, on the stage */
};

/* The first process's work, for a struct runtime_parent. */
int runtime_parent_run(const struct sandbox *sandbox, const int *trees, int supervisor,
                       const void *context);

/* The same on a stage that has had a runtime before. It returns once the init has started. */
int runtime_parent_run_again(const struct sandbox *sandbox, const int *trees, int supervisor,
                             const void *context);
