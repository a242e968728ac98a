/*
 * The manager: baileyd's first process. It knows who each caller is, and keeps the pools and the
 * counts. It parses nothing of a client's but small JSON requests, and waits for nobody.
 */
#pragma once

#include "daemon/bounds.h"
#include "daemon/metrics.h"
#include "daemon/requests.h"
#include "daemon/settings.h"
#include "enforce/machine.h"
#include "telemetry/audit.h"

struct manager {
    struct arena *arena;
    struct settings settings;
    struct caller caller;
    struct machine machine;
    struct bounds bounds;
    loop_event *pruning;
    struct event_base *loop;
    int program; /* our own, so that frontends are of this release even after an upgrade */

    TAILQ_HEAD(, sandbox_entry) entries;
    TAILQ_HEAD(, pool) pools;
    TAILQ_HEAD(, frontend) frontends;
    TAILQ_HEAD(, watcher) watchers;
    size_t entry_count;

    struct listeners *listeners;
    struct audit audit;
    struct metrics metrics;
    pid_t janitor; /* 0 when none is running */
    bool sweep_again, open, stopping;
};

/* Root, or whoever runs an agent that is not root's. */
static inline bool manager_trusts(const struct manager *manager, uid_t uid)
{
    return uid == 0 || uid == manager->caller.uid;
}

/* The uid in whose cgroups a caller's processes are. */
static inline uid_t manager_account(const struct manager *manager, uid_t uid)
{
    return manager_trusts(manager, uid) ? manager->bounds.own_uid : uid;
}

/* Has the cgroups of callers who have gone removed, soon. */
void manager_prune(struct manager *manager);
int manager_start_pruning(struct manager *manager);

/* Has what killed supervisors left cleared, by a child, since that may wait for locks. */
void manager_sweep(struct manager *manager);
void manager_reap(struct manager *manager);

/* Forks. The child gets 0, and has only `kept`, and as standard input its end of `link`. */
pid_t manager_fork(const char *name, int kept, int *link, int *pidfd);

/* The same, with the child in `cgroup` if that is not null. */
pid_t manager_fork_into(const struct cgroup *cgroup, const char *name, int kept, int *link,
                        int *pidfd);

/* A request from a frontend, whose client is `uid`. It may take `channel`. */
int manager_serve(struct manager *manager, uid_t uid, const json_t *request, int *channel);
int manager_serve_web(struct manager *manager, const json_t *request, int channel);
