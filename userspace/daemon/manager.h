/*
 * The manager: baileyd's first process. It knows who each caller is, and keeps the pools and the
 * counts. It parses nothing of a client's but small JSON requests, and waits for no client.
 */
#pragma once

#include "daemon/bounds.h"
#include "daemon/callers.h"
#include "daemon/metrics.h"
#include "daemon/principal.h"
#include "daemon/settings.h"
#include "enforce/machine.h"
#include "ipc/helper.h"
#include "ipc/protocol.h"
#include "telemetry/audit.h"

struct manager {
    struct arena *arena;
    struct settings settings;
    struct caller caller;
    struct machine machine;
    struct bounds bounds;
    loop_event *pruning;
    struct event_base *loop;
    int program; /* the frontends' */
    struct helper launcher;

    TAILQ_HEAD(, sandbox_entry) entries;
    TAILQ_HEAD(, pool) pools;
    TAILQ_HEAD(, frontend) frontends;
    TAILQ_HEAD(, watcher) watchers;
    size_t entry_count;
    const struct entry_observer *observer;

    struct listeners *listeners;
    struct frontend_supply *supply;
    struct http_server *http; /* or null */
    struct callers callers;
    uint8_t token_secret[32];
    struct audit audit;
    struct metrics metrics;
    pid_t janitor; /* 0 when none is running */
    bool sweep_again, open, stopping;
    uint64_t drain_until; /* milliseconds; 0 until it has been told to drain */
};

/* Root is trusted, and so is whoever runs an agent that is not root's. */
static inline struct principal principal_of_uid(const struct manager *manager, uid_t uid)
{
    if (uid == 0 || uid == manager->caller.uid)
        return (struct principal){
            .name = uid, .trusted = true, .account = manager->bounds.own_uid, .quota = UINT64_MAX};
    return (struct principal){.name = uid, .account = uid, .quota = manager->settings.quota};
}

/* For what the agent does on its own account. */
#define MANAGER_ITSELF(manager)                                                                    \
    (&(struct principal){                                                                          \
        .trusted = true, .account = (manager)->bounds.own_uid, .quota = UINT64_MAX})
