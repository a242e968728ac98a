/* A sandbox's way out: its gateway, and the helpers that supply it. */
#pragma once

#include <jansson.h>

#include "base/event.h"
#include "enforce/cgroup.h"
#include "enforce/rootfs.h"
#include "enforce/tproxy.h"
#include "ipc/helper.h"

/* What a gateway is started with, and cannot change. All that it points to outlives the gateway. */
struct gateway_settings {
    const struct caller *caller;
    const struct secret_rule *secrets;
    size_t secret_count;
    struct network_files files;
    struct setting upload;
    bool opens_tls;
    uint64_t ask_time; /* milliseconds for which a question to the user waits; 0 asks none */
    const struct cgroup *cgroup; /* the gateway's, or null for our own */
    const char *cluster;         /* for a pod, the cluster's domain */
    bool relays;                 /* for a pod, whether it only passes lookups on */
    int pod_files[2];            /* the files of its names and its CA; borrowed while it starts */
};

struct network {
    const char *sandbox; /* its id */
    struct gateway_settings settings;
    const struct event_sink *sink;
    struct helper gateway, secrets;
    bool deferred;       /* a command may have run before the gateway starts */
    struct stat program; /* the gateway's, from before that */
    bool started;        /* a gateway is started only once: its budget and its CA die with it */
    bool claim_follows;  /* so the secret helper may load while the gateway does */
    bool answer_due;
    const json_t *lent; /* values by name, only while the secrets are bound; or null */
    struct late_file stores[STORE_COUNT]; /* they share one pipe */

    int events; /* the gateway's; poll it, and call network_relay() */
    char *unread;
    size_t unread_size;
    uint64_t lost_events;
    uint64_t bytes_out; /* as of the gateway's latest answer */
};

void network_init(struct network *network, const char *sandbox, const struct event_sink *sink);

/* Has the gateway's program load its libraries before its settings are known. It gets no cgroup. */
void network_preload(struct network *network, const struct caller *caller);

/*
 * Starts the gateway, which allows nothing yet. If the host has a CA store, it fills `stores`
 * meanwhile.
 */
int network_start(struct network *network, const struct gateway_settings *settings);

/* For a pod: waits for one of the CA stores, and reads it. */
int network_read_store(struct network *network, enum store store, struct arena *arena,
                       struct blob *out);

/* For a sandbox that needs no gateway yet, before its first command. */
void network_defer(struct network *network);

/* Steers the traffic of that network namespace to the gateway. */
int network_attach(struct network *network, int namespace);

/* Lends the gateway its sockets for one address family. A pod does this, and does not attach. */
int network_listen(struct network *network, const int sockets[TPROXY_SOCKETS]);

/* Has the secrets fetched, and delivered to the gateway. */
int network_bind_secrets(struct network *network);

/* Puts rules in force. On failure the old ones stay. */
int network_set_rules(struct network *network, const struct egress *egress, bool audits);

/*
 * Lends the gateway both ends of a connection to a published port. A negative `inner` is an errno.
 */
int network_join(struct network *network, const struct publication *port, int outer, int inner);

/* Gives the gateway the user's answer to the question with that number. */
int network_answer(struct network *network, uint64_t question, bool allows);

/* Delivers the events that are waiting. */
void network_relay(struct network *network);

/* Like network_relay(), but also with the events that the gateway is still batching. */
void network_catch_up(struct network *network);

/* Ends the gateway and delivers its last events, then waits for leases to be revoked. */
int network_stop(struct network *network);
