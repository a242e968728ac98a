/*
 * The sandbox inside a guest. Its first process makes its namespaces before the guest is saved.
 * Given FRAME_CONFINE, it mounts the host's files, sends FRAME_LAUNCHED with the descriptors for
 * STREAM_FILES and STREAM_PACKETS, and becomes the same init as on every substrate.
 */
#pragma once

#include "vm/guest/boot.h"
#include "vm/terms.h"

/* Returns its channel, once it waits for that frame. */
int guest_sandbox_start(const struct guest *guest);

struct unpacked_terms {
    struct guest_terms terms;
    struct bly_table table;
    struct blob filter;
};

/* The result points into the frame, whose bytes must be aligned if the table is to be read. */
int guest_terms_unpack(const struct frame *frame, struct unpacked_terms *out);
