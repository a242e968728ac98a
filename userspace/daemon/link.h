/* A supervisor's link to the manager. Messages wait, up to a limit, while that is slow or away. */
#pragma once

#include "base/allowance.h"
#include "ipc/protocol.h"
#include "supervisor/supervisor.h"

struct manager_link {
    struct supervisor *supervisor;
    int fd; /* -1 while there is no manager */
    loop_event *readable, *writable;
    json_t *backlog;
    struct allowance denials, visits;
    uint64_t dropped, told_lost, told_bytes;
    struct link_usage {
        uint64_t cpu_time, oom_kills, memory;
    } measured, told;
};

/* Takes over `fd`, and sends what has been waiting. `on_request` runs when it is readable. */
int link_open(struct manager_link *link, int fd, event_callback_fn on_request, void *context);
void link_close(struct manager_link *link);

/* Takes over `message`. */
void link_tell(struct manager_link *link, json_t *message);

/* Takes over a line for the audit log. */
void link_tell_request(struct manager_link *link, json_t *line);

/* Reads the sandbox's cgroups, for the next link_tell_usage(). */
void link_measure(struct manager_link *link);
void link_tell_usage(struct manager_link *link);

/* An event_sink's function. */
void link_deliver(void *context, const struct audit_event *event);

/* Says that the sandbox has gone, and waits a moment for the backlog to be taken. */
void link_finish(struct manager_link *link, bool clean);
