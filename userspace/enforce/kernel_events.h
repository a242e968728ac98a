/* Reads a binding's ring buffer, and turns its records into events. */
#pragma once

#include "base/allowance.h"
#include "base/event.h"
#include "enforce/bind.h"
#include "policy/policy.h"

#define KERNEL_EVENTS_BATCH 256

struct kernel_events {
    void *ring; /* null while it is closed */
    /* Null, or gets a batch from `ring` where another process reads the kernel's own. */
    bool (*fetch)(void *ring);
    uint64_t cgroup;
    const struct policy *policy;
    const struct event_sink *sink;
    size_t batch;
    uint64_t paid_at; /* when the denials so far would have been read, at the allowed rate */
    uint64_t lost;    /* records that could not be made into events */
    struct allowance allowed; /* of programs that a guest says have run */
};

/* `events` must stay where it is until closed. Poll the binding's ring to know when to read. */
int kernel_events_open(struct kernel_events *events, const struct binding *binding,
                       const struct policy *policy, const struct event_sink *sink);

/* Delivers one record, for `fetch`. */
void kernel_events_take(struct kernel_events *events, const void *data, size_t size);

/* The same for one that a guest has sent. It needs only `policy` and `sink` to be set. */
void kernel_events_take_from_guest(struct kernel_events *events, struct blob bytes,
                                   uint32_t binding_flags);

/* For a denial that comes unasked. Past the allowed rate it is false, and that one is lost. */
bool kernel_events_admit(struct kernel_events *events);

/* Delivers a bounded number, so that a flood cannot hold up the caller. True if more wait. */
bool kernel_events_read(struct kernel_events *events);
/*
 * For how many milliseconds the ring should not be polled, or -1. Reading a flood of denials would
 * take a CPU outside the sandbox's limits, so the kernel is left to count them as lost.
 */
int kernel_events_rest(const struct kernel_events *events);

void kernel_events_close(struct kernel_events *events);
