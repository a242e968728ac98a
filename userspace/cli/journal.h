/* Where a run's events go: to the audit file, to those who watch it, and into tallies. */
#pragma once

#include "cli/traffic.h"
#include "supervisor/control_socket.h"

struct denial {
    struct audit_event event; /* the first of its kind */
    uint64_t count;
};

struct journal {
    struct arena *arena;
    const char *sandbox;
    int audit; /* -1 for none */
    size_t audit_bytes;
    int audit_error;
    VEC(struct denial) denials; /* the distinct ones, up to a limit */
    uint64_t denial_count;
    uint64_t lost;
    struct traffic traffic;
    struct console *console; /* null for none */
};

/* An event_sink's function, for a journal. */
void journal_deliver(void *context, const struct audit_event *event);

/* A few lines on standard error, if there were any denials. */
void journal_summarise(const struct journal *journal);
