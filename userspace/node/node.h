/* bailey-node's first process: it reads the ConfigMap, and gives each bound pod a worker. */
#pragma once

#include "enforce/machine.h"
#include "node/options.h"
#include "telemetry/audit.h"

/* The socket to a child process. */
struct child {
    int link; /* -1 while there is none */
    loop_event *readable;
};

#define CHILD_NONE ((struct child){.link = -1})

struct pod {
    TAILQ_ENTRY(pod) siblings;
    struct node *node;
    json_t *facts; /* see cri_list_pods() */
    json_t *assignment, *status;
    struct child worker;
    uint64_t ended; /* when it stopped being bound, or 0; its counts stay for a while */
};

struct node {
    struct node_options options;
    struct caller caller;
    struct machine machine;
    bool has_tproxy; /* the kernel has what a gateway needs */
    struct event_base *loop;
    struct audit audit;

    json_t *config; /* see assignment.h; null until a ConfigMap has been valid */
    uint64_t config_stamp, secrets_stamp, config_errors;
    bool config_valid;
    json_t *handlers; /* see handlers.h; null until the runtime has answered */

    TAILQ_HEAD(, pod) pods;
    uint64_t lost;      /* by pod workers that have gone */
    bool runtime_known; /* the latest listing succeeded */
    bool caught_up;     /* the pods that were running at the start have been bound */

    struct child nri, web;
    bool nri_ready;
    json_t *nri_terms; /* what the plugin was last told */
    int web_socket, program;
};

static inline void child_close(struct child *child)
{
    loop_event_free(&child->readable);
    fd_close(&child->link);
}

/* pods.c: brings the pod workers into line with the runtime's pods and the ConfigMap. */
int pods_reconcile(struct node *node);

/* Passes a hook's request on, or answers it. */
void pods_serve_hook(struct node *node, json_t *request, int hook);

/* Ends the pod workers, which leave their rules in force. */
void pods_stop(struct node *node);

/*
 * Takes the rules off each pod that has no worker, unless `listed` maps its uid to true, which
 * means that its namespace is bound. `listed` may be null.
 */
int pods_release_others(struct node *node, const json_t *listed);

/* node_metrics.c. The caller frees the text. */
int node_metrics_render(const struct node *node, char **out);

/* listeners.c */
int listeners_open(struct node *node);

/* Starts the NRI plugin and the metrics frontend where needed, and updates the plugin. */
void listeners_tend(struct node *node);
