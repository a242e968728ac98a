/* Reads events from an audit file, or from a log in which they lie among other lines. */
#pragma once

#include <stdio.h>

#include "author/observations.h"

enum audit_field {
    AUDIT_NAMESPACE,
    AUDIT_POD,
    AUDIT_CONTAINER,
    AUDIT_SANDBOX,
    AUDIT_FIELDS,
};

struct audit_log {
    /* Patterns as the shell has them, or null for any. For a sandbox its id's start will do. */
    const char *const *wanted;
    strings sandboxes; /* the first few whose events were taken */
    strings others;    /* the first few that were not wanted */
    uint64_t broken;   /* lines that start as an event and cannot be read */
};

#define AUDIT_NAMES_MAX 8

int audit_log_read(struct audit_log *log, FILE *stream, struct observations *observations);
