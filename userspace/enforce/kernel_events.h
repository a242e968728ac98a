/* Reads a binding's ring buffer, and turns its records into events. */
#pragma once

#include "base/event.h"
#include "enforce/bind.h"
#include "policy/policy.h"

struct kernel_events {
    struct ring_buffer *ring;
    uint64_t cgroup;
    const struct policy *policy;
    const struct event_sink *sink;
    size_t batch;
    uint64_t paid_at; /* when the denials so far would have been read, at the allowed rate */
    uint64_t lost;    /* records that could not be made into events */
};

/* `events` must stay where it is until closed. Poll the binding's ring to know when to read. */
int kernel_events_open(struct kernel_events *events, const struct binding *binding,
                       const struct policy *policy, const struct event_sink *sink);

/* Delivers a bounded number, so that a flood cannot hold up the caller. True if more wait. */
bool kernel_events_read(struct kernel_events *events);
/*
 * For how many milliseconds the ring should not be polled, or -1. Reading a flood of denials would
 * take a CPU outside the sandbox's limits, so the kernel is left to count them as lost.
 */
int kernel_events_rest(const struct kernel_events *events);

void kernel_events_close(struct kernel_events *events);
