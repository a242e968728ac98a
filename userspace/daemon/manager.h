/*
 * The warden: baileyd's first process. It knows who each caller is, and keeps the pools and the
 * counts. It parses nothing of a client's but small JSON requests, and waits for nobody.
 */
#pragma once

#include "daemon/bounds.h"
#include "daemon/metrics.h"
#include "daemon/requests.h"
#include "daemon/settings.h"
#include "enforce/machine.h"
#include "telemetry/audit.h"

struct agent {
    struct arena *arena;
    struct settings settings;
    struct caller caller;
    struct machine machine;
    struct bounds bounds;
    waker *pruning;
    struct event_base *loop;
    int program; /* our own, so that fronts are of this release even after an upgrade */

    TAILQ_HEAD(, member) members;
    TAILQ_HEAD(, pool) pools;
    TAILQ_HEAD(, front) fronts;
    TAILQ_HEAD(, watcher) watchers;
    size_t member_count;

    struct doors *doors;
    struct audit audit;
    struct metrics metrics;
    pid_t janitor; /* 0 when none is running */
    bool sweep_again, open, stopping;
};

/* Root, or whoever runs an agent that is not root's. */
static inline bool agent_trusts(const struct agent *agent, uid_t uid)
{
    return uid == 0 || uid == agent->caller.uid;
}

/* The uid in whose cgroups a caller's processes are. */
static inline uid_t agent_account(const struct agent *agent, uid_t uid)
{
    return agent_trusts(agent, uid) ? agent->bounds.own_uid : uid;
}

/* Has the cgroups of callers who have gone removed, soon. */
void agent_prune(struct agent *agent);
int agent_start_pruning(struct agent *agent);

/* Has what killed supervisors left cleared, by a child, since that may wait for locks. */
void agent_sweep(struct agent *agent);
void agent_reap(struct agent *agent);

/* Forks. The child gets 0, and has only `kept`, and as standard input its end of `link`. */
pid_t agent_fork(const char *name, int kept, int *link, int *pidfd);

/* The same, with the child in `cgroup` if that is not null. */
pid_t agent_fork_into(const struct cgroup *cgroup, const char *name, int kept, int *link,
                      int *pidfd);

/* A request from a front, whose client is `uid`. It may take `channel`. */
int agent_serve(struct agent *agent, uid_t uid, const json_t *request, int *channel);
int agent_serve_web(struct agent *agent, const json_t *request, int channel);
