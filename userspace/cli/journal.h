/* Where a run's events go: to the audit file, and into tallies. */
#pragma once

#include "base/denials.h"
#include "cli/traffic.h"

struct journal {
    struct arena *arena;
    const char *sandbox;
    int audit; /* -1 for none */
    size_t audit_bytes;
    int audit_error;
    struct denials denials;
    uint64_t lost;
    struct traffic traffic;
};

/* An event_sink's function, for a journal. */
void journal_deliver(void *context, const struct audit_event *event);

/* A few lines on standard error, if there were any denials. */
void journal_summarise(const struct journal *journal);
