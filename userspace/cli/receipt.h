/* The receipt of a task. docs/events.md describes its fields. */
#pragma once

#include "cli/journal.h"
#include "supervisor/process.h"

struct receipt {
    const struct sandbox *sandbox;
    const struct policy *policy; /* for a run that failed before it had a plan */
    const struct journal *journal;
    char *const *command;
    struct timespec started;
    struct result result;
    const char *error;  /* why bailey failed or refused, or null */
    bool clean;         /* teardown left nothing behind */
    const char *review; /* the id of that in which its writes were kept aside, or null */
    size_t changes;     /* and so many wait */
};

int receipt_write(int fd, const struct receipt *receipt);
