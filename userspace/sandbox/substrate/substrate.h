/* A way to get a confined init running. All else about a sandbox is the same on each. */
#pragma once

#include "sandbox/sandbox.h"

struct substrate {
    /* Starts the init in the sandbox's cgroups, sets their limits, and sets `init`. */
    int (*launch)(struct sandbox *sandbox);
    /* Waits until the init is confined and takes commands. */
    int (*await)(struct sandbox *sandbox);
    /* The link by which the sandbox's own network stack reaches its namespace, or null. */
    const char *link;
    /* The gateway can be given its sockets before `await`. */
    bool attaches_early;
};

extern const struct substrate native_substrate, runc_substrate, gvisor_substrate;
