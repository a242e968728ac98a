/*
 * The recent events of a sandbox that has no agent, and those who watch them. A watcher never
 * delays the task: one that falls behind the log is told so, and dropped.
 */
#pragma once

#include "base/event.h"
#include "ipc/loop.h"

struct event_log {
    struct event_base *loop;
    const char *sandbox;
    char *records;       /* as base/event_bytes.h has them, since few are ever read */
    uint64_t start, end; /* places in the whole stream of records */
    TAILQ_HEAD(, log_watcher) watchers;
    size_t watcher_count;
};

void event_log_init(struct event_log *log, struct event_base *loop, const char *sandbox);
void event_log_note(struct event_log *log, const struct audit_event *event);

/* Serves a "watch" request, and takes its channel. */
int event_log_watch(struct event_log *log, bool recent_only, int *channel);

/* Gives each watcher a moment to take the rest. */
void event_log_close(struct event_log *log);
