/*
 * The host's end of a guest's wire. To the supervisor it is the init: it takes the same frames, and
 * copies the streams that come with them.
 */
#pragma once

#include "vm/mux.h"

struct relay_ends {
    int channel, wire, files, packets;
    int notices; /* the paths that the file server could not reach, one in each message */
};

struct vm_relay {
    struct mux mux;
    int notices;
    uint32_t last_stream;
};

/* Takes over the descriptors. Close it in any case. */
int vm_relay_open(struct vm_relay *relay, struct relay_ends ends);
void vm_relay_close(struct vm_relay *relay);

/* As mux_step(). The end of the file server is -ECHILD. */
int vm_relay_step(struct vm_relay *relay, int patience);
