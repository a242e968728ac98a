/*
 * Reads a binding's events for its binder's caller. The caller never gets the ring itself, which
 * goes with its slot to another's sandbox.
 */
#pragma once

#include "enforce/bind.h"

struct binder_events {
    struct ring_buffer *ring; /* null until it is opened */
    const struct binding *binding;
    int file; /* of the records that have been read for the next answer */
    size_t room;
    uint64_t dropped, told_lost;
};

/* `events` must stay where it is. The epoll descriptor `ready` is readable while some wait. */
int binder_events_open(struct binder_events *events, const struct binding *binding, int ready);

/* Answers with a batch of them, or with `all` with every one, as sandbox/binder_link.h says. */
int binder_events_answer(struct binder_events *events, bool all, int socket);
void binder_events_close(struct binder_events *events);
