/* What the parts of a supervisor share. supervisor/supervisor.h is the way in. */
#pragma once

#include "enforce/oom.h"
#include "sandbox/sandbox.h"
#include "supervisor/event_log.h"

struct process;
struct terminal;

/* The program that a supervisor is part of: `bailey run`, `bailey mcp`, or a child of baileyd. */
struct supervisor_host {
    struct event_sink events;
    void *context;
    /* Takes over a caller's connection. With null the supervisor serves it, and keeps recent
     * events. */
    void (*on_link)(void *context, int link);
    /* May be null. The description has changed, or the sandbox has begun to end. */
    void (*on_change)(void *context);
    /* May be null. It takes over a line for the audit log; see supervisor/request_log.h. */
    void (*on_request)(void *context, json_t *line);
};

struct supervisor {
    struct supervisor_host host;
    struct event_base *loop;
    struct event_sink sink;       /* the sandbox's */
    struct event_sink own_events; /* where those go on to, with the supervisor's own */
    struct sandbox sandbox;
    struct event_log log;
    json_t *about; /* the host's own members of the description */

    const char *state;
    bool ending, paused;
    bool has_foreground; /* its host reports that command's end, and any fault, itself */
    json_t *labels;
    json_t *environment; /* NAME=VALUE for every command, or null */
    json_t *asker;       /* of the request that is being served, or null; borrowed */
    struct timespec started;
    uint64_t claimed_at;
    uint64_t deadline, idle_timeout, last_used; /* milliseconds; the first two may be 0 for none */

    TAILQ_HEAD(, process) processes;
    TAILQ_HEAD(, detached) detached;
    size_t running;
    uint32_t last_id;
    uint32_t interpreter;                               /* the id of its latest server, or 0 */
    void (*on_process_change)(struct process *process); /* it has started, or has ended */
    struct oom_watch oom;
    bool oom_noticed;
    int64_t past_oom_kills; /* those from before the present init started */

    TAILQ_HEAD(, session) sessions;
    TAILQ_HEAD(, file_judge) file_judges;
    TAILQ_HEAD(, turn) turns; /* see supervisor/snapshots.h */
    TAILQ_HEAD(, port) ports;
    TAILQ_HEAD(, port_connection) connections;
    size_t session_count, file_judge_count, port_count, connection_count;

    json_t *questions; /* those that wait; see supervisor/questions.h */
    uint64_t last_question;
    bool has_told_of_questions;
    const struct terminal *terminal; /* the caller's, while a foreground command has it; or null */

    const char *folder; /* of the control socket, or null for the usual one */
    int listener;
    loop_event *accepting, *tick, *kernel_events, *gateway_events, *oom_notice;
};

/* No command and no file worker is running. */
static inline bool supervisor_is_idle(const struct supervisor *supervisor)
{
    return !supervisor->running && !supervisor->file_judge_count;
}

/* For what needs the sandbox to run. */
static inline int supervisor_check_runs(const struct supervisor *supervisor)
{
    return supervisor->paused ? fail(EBUSY, "the sandbox is paused; bailey resume %s lets it go on",
                                     supervisor->sandbox.id)
                              : 0;
}

/* Begins the end; the host then closes the supervisor. `why`, if given, becomes an event. */
void supervisor_end(struct supervisor *supervisor, const char *state, const char *why);
