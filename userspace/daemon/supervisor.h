/*
 * The process that holds one of the agent's sandboxes. Once claimed it needs no manager: it keeps
 * its own deadlines, and listens in the state folder for the next manager to adopt it.
 *
 *   to the manager                         from the manager, each with a socket for a session
 *   ready     poolable                    claim    owner, idle_timeout_ms, lifetime_ms, moves
 *   failed    failure, code, lasting      attach
 *   describe  version, sandbox            update   lines, or add
 *   event     event
 *   usage     bytes_out, lost
 *   leaving
 *   gone      clean
 */
#pragma once

#include "base/allowance.h"
#include "daemon/bounds.h"
#include "daemon/requests.h"
#include "supervisor/job.h"
#include "supervisor/workspace.h"

#define SESSIONS_MAX 64

struct session {
    int fd;       /* -1 where the place is free */
    bool tethers; /* the sandbox ends with it */
    bool removes; /* it waits for the teardown */
    struct draft draft;
};

struct supervisor {
    const struct settings *settings;
    const struct bounds *bounds;
    struct caller_cgroups owners; /* where it has moved to, if it has */
    const json_t *template;
    struct arena arena;
    struct caller caller;
    struct policy policy;
    struct request request;
    struct machine machine;
    struct plan plan;
    struct event_sink sink;
    struct sandbox sandbox;
    struct job job;
    int poll, listener, signals, timer;

    int link; /* -1 while there is no manager */
    json_t *backlog;
    bool link_full;
    struct allowance denials;
    uint64_t dropped, told_lost, told_bytes;

    bool claimed, ending;
    const char *state;
    uid_t owner;
    struct timespec started;
    uint64_t idle_timeout, deadline, last_used;
    struct session sessions[SESSIONS_MAX];
    struct session *commander; /* whose command is waiting or running */
    struct parcel command;
};

/* What makes `poll` readable. Lower numbers are sessions. */
enum source {
    SOURCE_LINK = SESSIONS_MAX,
    SOURCE_LISTENER,
    SOURCE_SIGNALS,
    SOURCE_TIMER,
};

struct supervisor_start {
    const struct settings *settings;
    const struct caller *caller;
    const struct bounds *bounds;
    const struct hierarchy *sandboxes; /* of the account in whose cgroups it runs */
    const json_t *template;            /* from catalog_template() */
};

/* The link is standard input. Returns an exit status. */
int supervisor_main(const struct supervisor_start *start);

/* Adds the baseline, and keeps the agent's own files from the sandbox. */
int supervisor_read_policy(struct supervisor *supervisor, const json_t *lines, struct policy *out);
int supervisor_watch(const struct supervisor *supervisor, int fd, unsigned source);
json_t *supervisor_describe(const struct supervisor *supervisor);

/* Begins the end. `why`, if given, becomes an event. */
void supervisor_end(struct supervisor *supervisor, const char *state, const char *why);

/* link.c: messages wait, up to a limit, while the manager is slow or away. */
void link_tell(struct supervisor *supervisor, json_t *message);
void link_tell_usage(struct supervisor *supervisor);
void link_finish(struct supervisor *supervisor, bool clean);
void link_deliver(void *context, const struct audit_event *event);
void link_serve(struct supervisor *supervisor);
void link_accept(struct supervisor *supervisor);

/* session.c */
int session_add(struct supervisor *supervisor, int *fd, struct session **out);
void session_serve(struct supervisor *supervisor, struct session *session);
void session_answer(struct supervisor *supervisor, struct session *session, int result,
                    json_t *json, int fd);
