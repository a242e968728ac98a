/*
 * A way to get a confined init running. plan/substrate_traits.c declares what each can hold.
 *
 * A substrate fills in the sandbox's struct init_process, and all that crosses into the sandbox
 * then goes over its channel, as init/channel.h describes. Where the init cannot take the host's
 * descriptors, the channel leads to a process of the substrate's that copies the streams.
 */
#pragma once

#include "sandbox/sandbox.h"

struct substrate {
    /* Starts its first process in the sandbox's cgroups and a network namespace of its own. */
    int (*launch)(struct sandbox *sandbox);
    /* Waits until the init is confined and takes commands, and the limits are set. */
    int (*await)(struct sandbox *sandbox);
    /* Null, or ends what is left of a kernel of its own, and starts another over the same files. */
    int (*restart)(struct sandbox *sandbox);
    /* The link by which the sandbox's own network stack reaches that namespace, or null. */
    const char *link;
    /* The link can be guarded, and the gateway given its sockets, before `await`. */
    bool attaches_early;
};

extern const struct substrate native_substrate, runc_substrate, gvisor_substrate, microvm_substrate;

const struct substrate *substrate_of(const struct plan *plan);

/* Opens that network namespace. */
int substrate_open_network(const struct sandbox *sandbox);
