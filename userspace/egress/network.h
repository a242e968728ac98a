/* A sandbox's way out: its gateway, and the helpers that supply it. */
#pragma once

#include "base/event.h"
#include "enforce/tproxy.h"
#include "ipc/helper.h"
#include "plan/plan.h"

struct network {
    const char *sandbox; /* its id */
    struct plan *plan;
    const struct event_sink *sink;
    struct helper gateway, netns_helper, secrets;
    const struct cgroup *cgroup; /* the gateway's, or null for the supervisor's own */
    int port_forward;            /* see netns_helper_start() */
    bool deferred;               /* a command may have run before the gateway starts */
    struct stat program;         /* the gateway's, from before that */
    bool started;       /* a gateway is started only once: its budget and its CA die with it */
    bool claim_follows; /* so the secret helper may load while the gateway does */
    bool answer_due;
    struct late_file stores[2]; /* PEM and Java's, which share one pipe */

    const char *cluster; /* for a pod, the cluster's domain */
    int pod_files[2];    /* and those of its names and its CA; borrowed */

    int events; /* the gateway's; poll it, and call network_relay() */
    char *unread;
    size_t unread_size;
    uint64_t lost_events;
    uint64_t bytes_out; /* as of the gateway's latest answer */
};

void network_init(struct network *network, const char *sandbox, const struct event_sink *sink);

/* Starts the gateway, which allows nothing yet. It fills the plan's CA stores meanwhile. */
int network_start(struct network *network, struct plan *plan);

/* For a pod: waits for them, and puts their content in the plan's mounts. */
int network_read_stores(struct network *network);

/* For a sandbox that needs no gateway yet, before its first command. */
void network_defer(struct network *network);

/* Steers the traffic of the network namespace that `process` is in to the gateway. */
int network_attach(struct network *network, pid_t process);

/* Instead of that, for a pod: lends the gateway its sockets for one address family. */
int network_listen(struct network *network, const int sockets[TPROXY_SOCKETS]);

/* Has the secrets fetched, and delivered to the gateway. */
int network_bind_secrets(struct network *network);

/* Puts rules in force. On failure the old ones stay. */
int network_set_rules(struct network *network, const struct egress *egress);

/* Delivers the events that are waiting. */
void network_relay(struct network *network);

/* Delivers those that the gateway is holding back for a batch too. */
void network_catch_up(struct network *network);

/* Ends the gateway and delivers its last events, then waits for leases to be revoked. */
int network_stop(struct network *network);
