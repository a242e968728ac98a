/*
 * The manager: baileyd's first process. It knows who each caller is, and keeps the pools and the
 * counts. It parses nothing of a client's but small JSON requests, and waits for nobody.
 */
#pragma once

#include "daemon/bounds.h"
#include "daemon/metrics.h"
#include "daemon/principal.h"
#include "daemon/settings.h"
#include "enforce/machine.h"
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

    TAILQ_HEAD(, sandbox_entry) entries;
    TAILQ_HEAD(, pool) pools;
    TAILQ_HEAD(, frontend) frontends;
    TAILQ_HEAD(, watcher) watchers;
    size_t entry_count;
    const struct entry_observer *observer;

    struct listeners *listeners;
    struct audit audit;
    struct metrics metrics;
    pid_t janitor; /* 0 when none is running */
    bool sweep_again, open, stopping;
};

/* Root is trusted, and so is whoever runs an agent that is not root's. */
static inline struct principal principal_of_uid(const struct manager *manager, uid_t uid)
{
    if (uid == 0 || uid == manager->caller.uid)
        return (struct principal){uid, true, manager->bounds.own_uid, UINT64_MAX};
    return (struct principal){uid, false, uid, manager->settings.quota};
}

/* For what the agent does on its own account. */
#define MANAGER_ITSELF(manager)                                                                    \
    (&(struct principal){0, true, (manager)->bounds.own_uid, UINT64_MAX})
