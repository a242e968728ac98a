/*
 * The audit log. A child chains, writes and rotates it, so a slow or full disk delays nothing; what
 * cannot wait or be written is counted.
 */
#pragma once

#include <jansson.h>

#include "ipc/loop.h"

struct audit_settings {
    const char *path;
    uint64_t size; /* at which it is rotated */
    bool is_file;  /* and not such as /dev/stderr, which must never be rotated */
};

struct audit {
    struct event_base *loop;
    struct audit_settings settings;
    int writer; /* -1 while there is none */
    struct evbuffer *backlog;
    loop_event *sending, *complaints;
    uint64_t lost, noted; /* the second is how many of those a later line has owned up to */
};

int audit_open(struct audit *audit, struct event_base *loop, struct audit_settings settings);
void audit_write(struct audit *audit, const json_t *line);

/* Gives the writer a moment to take what is waiting. */
void audit_close(struct audit *audit);
