/*
 * The minder of one pod: a process that holds its bindings and its gateway, and reads its events.
 * It takes over whatever it finds in the kernel, so it can end at any moment and be started again.
 *
 *   from the agent  with                                              descriptors
 *   assign          policy, rules, audits, privileged, refusal, stamp
 *   bind            a container's id, pid, config and root            the hook's socket, to answer
 *   sync            running: the ids of the pod's containers
 *
 * It sends {event} and {status}, and ends when the agent shuts the link.
 */
#pragma once

#include "base/allowance.h"
#include "container/bind.h"
#include "egress/network.h"
#include "ipc/loop.h"
#include "node/inspect.h"
#include "node/options.h"
#include "node/resolver.h"

#define TROUBLE_SIZE 512

/* The pod, whose cgroup has the network rules; or a container, whose cgroup has the file rules. */
struct tenant {
    TAILQ_ENTRY(tenant) siblings;
    struct arena arena;
    struct policy policy;
    const char *id, *name;
    uint64_t cgroup;
    unsigned generation; /* of the assignment that is in force */
    struct bound_container bound;
    struct event_sink sink;
    struct minder *minder;
    enum status status;
    uint64_t expected_until; /* till then it may be starting, and not yet listed as running */
    bool equipped;           /* it has the placeholders and the CA that the policy calls for */
    uint64_t retry_at;       /* if its file rules could not be resolved, when to try again */
};

/* A container whose pod is bound, and which waits for its file rules. */
struct bind_job {
    TAILQ_ENTRY(bind_job) siblings;
    json_t *request;
    struct tenant *tenant;
    struct sighting sighting;
    struct resolver_process resolver;
    int hook;          /* to be answered; -1 for a container that is running */
    uint64_t deadline; /* 0 if every file is denied already, so that waiting costs nothing */
    bool incomplete;   /* a part of its network rules failed, and the next sync tries again */
};

struct minder {
    const struct node_options *options;
    struct machine machine;
    const char *uid;
    int folder; /* the pod's own, in NODE_PODS */
    json_t *assignment;
    unsigned generation;

    struct tenant *pod; /* null until a container shows where it is */
    TAILQ_HEAD(, tenant) containers;
    TAILQ_HEAD(, bind_job) jobs;
    uint64_t network_id;
    int network;
    struct pod_links links;

    struct network gateway;
    json_t *gateway_terms; /* what it was started with */
    struct event_sink sink;

    /* minder_report.c */
    json_t *counts;
    uint64_t lost, bytes_out;
    struct allowance allowance;
    bool changed, synced, needs_restart;
    bool troubled; /* the latest attempt left something unheld */
    char trouble[TROUBLE_SIZE];
};

/* minder.c: runs in a child whose standard input is its link to the agent. */
int minder_run(const struct node_options *options, const struct caller *caller, const char *uid);

/*
 * minder_bind.c: the first step binds the pod's network, and looks at no file of the container's.
 * The second binds its file rules; `resolved` is the result of resolving them.
 */
int minder_bind_network(struct minder *minder, struct bind_job *job);
int minder_bind_files(struct minder *minder, struct bind_job *job, int resolved);
struct tenant *minder_find(const struct minder *minder, const char *id);

/* minder_jobs.c: begins to bind a container. It takes over `hook`, which may be -1. */
void minder_bind(struct minder *minder, json_t *request, int hook);

/* Whether a container that is running needs no new job. */
bool minder_has_covered(const struct minder *minder, const char *id);

/* Finishes each job that has its answer or is overdue. */
void minder_tend_jobs(struct minder *minder);
void minder_drop_jobs(struct minder *minder);

/* Whether a container that is running still waits for its rules. */
bool minder_is_behind(const struct minder *minder);

/* tenant.c */
int tenant_new(struct minder *minder, struct tenant **out);
void tenant_free(struct tenant **tenant);

/* Puts its table in force in place of `old`'s, or of any that the cgroup has. `old` may be null. */
int tenant_bind(struct tenant *tenant, struct tenant *old, int cgroup, struct bly_binding terms);
int tenant_watch(struct tenant *tenant, int cgroup);

/* Delivers its events. False once it has ended, and its binding has been released. */
bool tenant_tend(struct tenant *tenant);

/* minder_gateway.c: starts, restarts, updates or stops it, as the pod's policy now needs. */
int minder_tend_gateway(struct minder *minder);
void minder_stop_gateway(struct minder *minder);

/* Gives a container the CA if it has declared a folder for it, and sets `equipped`. */
int minder_equip(struct minder *minder, const struct sighting *sighting, struct tenant *tenant);

/* minder_report.c. `tenant` is null for an event of the gateway's. */
void minder_deliver(struct minder *minder, const struct tenant *tenant, const struct event *event);
void minder_note(struct minder *minder, const struct tenant *tenant, const char *operation,
                 const char *target, const char *rule, const char *error);

/* Notes the latest error, unless it is the same as the last. */
void minder_complain(struct minder *minder, const struct tenant *tenant);
void minder_count(struct minder *minder, const char *container, const char *what);
void minder_send_status(struct minder *minder);
