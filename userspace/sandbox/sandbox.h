/* The life of a sandbox, the same on every substrate: open, claim, stop and destroy. */
#pragma once

#include "egress/network.h"
#include "enforce/kernel_events.h"
#include "enforce/machine.h"
#include "image/image.h"
#include "sandbox/binder_link.h"
#include "sandbox/frame_link.h"
#include "sandbox/git_link.h"
#include "sandbox/identity.h"
#include "sandbox/record.h"

struct sandbox;

/* All that a sandbox is made from. What it points to outlives the sandbox. */
struct sandbox_spec {
    struct policy *policy;     /* with its baseline; planning adds the rules that follow from it */
    const struct rule *guards; /* null, or rules that every update keeps; an empty one ends them */
    const struct caller *caller;
    struct request request;
    const json_t *snapshot; /* null, or the record of the one to start from, whatever its name */
    /* Null, or the folders of a limit that it shares with others. Its gateway goes there too. */
    const struct hierarchy *shared;
    bool reports_allowed; /* what is allowed is an event too */
    bool claimed_at_once; /* so the secret helper loads early, and nothing is warmed up */
    bool wants_gateway;   /* though the policy needs none, so that denials have events */
    /* May be null. It is called once the plan is accepted, before anything is made. */
    int (*prepare)(void *context, const struct sandbox *sandbox);
    void *context;
};

/* What a substrate has started. */
struct init_process {
    pid_t pid; /* 0 when there is none; killing it ends every process of the sandbox */
    int pidfd;
    int channel;         /* until the supervisor makes it the link */
    int workspace;       /* the host's way to that folder, which outlasts the init; or -1 */
    int home;            /* the same, where that is a tmpfs of its own */
    int console;         /* the master of a terminal that the runtime has for one command, or -1 */
    const char *runtime; /* its program, as the first process sees it; or null */
    unsigned runtime_release;
    uint32_t console_user;
    struct termios console_settings; /* as they were at first */
};

struct sandbox {
    char id[SANDBOX_ID_SIZE];
    struct sandbox_spec spec;
    const struct event_sink *sink;
    struct machine machine;
    const struct plan *plan; /* null until it is compiled; an update puts another in its place */
    mount_report report;     /* what was found only while mounting */
    rule_statuses statuses;  /* the plan's, with that report */
    const char *layers_of_review; /* where the writes go; set by `prepare` */
    /* Null, or the owner's own set-up, done during the init's. It gets the link's context. */
    int (*meanwhile)(void *context);
    bool policy_at_fault; /* opening failed in a way that another try would not mend */

    struct identity identity;
    struct subordinate_ids others; /* for a command that is root */
    struct sandbox_layers layers;
    uint64_t frozen_at; /* milliseconds; 0 while it runs */
    int freeze_token;   /* see sandbox/freezer.h */
    struct record record;
    struct cgroup cgroup, gateway_cgroup;
    struct binding binding; /* with a binder it has only `ring`, to know when events wait */
    struct binder_link binder;
    struct kernel_events events;
    struct init_process init;
    struct frame_link link;
    struct network network;
    struct git_link git;
    uint64_t memory_limit,
        input_bytes; /* see sandbox/memory.h; the first is 0 while it is the plan's */
    bool has_been_used;
    struct guest_counts guest_counts; /* the latest */
    struct usage usage;               /* known once it has been stopped */
    uint64_t lost_events;             /* by bindings and gateways that have ended */
};

/* Gives a dormant sandbox its id. From here on it must not move, and must be destroyed. */
int sandbox_init(struct sandbox *sandbox, const struct event_sink *sink);

/* The first half of sandbox_open(): it plans and accepts, and starts nothing. */
int sandbox_plan(struct sandbox *sandbox, const struct sandbox_spec *spec);

/*
 * The one way to open a sandbox: it plans, builds every boundary, starts the init, and accepts the
 * result.
 */
int sandbox_open(struct sandbox *sandbox, const struct sandbox_spec *spec);

/* What the policy and the spec ask of the kernel programs, beside their table. */
uint32_t sandbox_binding_flags(const struct sandbox *sandbox);

/* Fetches the secrets and puts the network rules in force. Until then nothing is allowed. */
int sandbox_claim(struct sandbox *sandbox);

/*
 * Moves a sandbox that has run no command from one shared limit to another. On failure, destroy it.
 */
int sandbox_move(struct sandbox *sandbox, const struct hierarchy *shared);

/* For a sandbox that was opened without a gateway. It allows nothing yet. */
int sandbox_start_gateway(struct sandbox *sandbox);

/* Starts a gateway if the sandbox has none, and puts the policy's network rules in force. */
int sandbox_need_gateway(struct sandbox *sandbox);

/* Whether the substrate can start a new init over the same files, and doing so. It sets `init`. */
bool sandbox_can_restart(const struct sandbox *sandbox);
int sandbox_restart(struct sandbox *sandbox);

/* Ends every process at once. The workspace can still be read. */
void sandbox_stop(struct sandbox *sandbox);

/* Stops it, and removes all that it put on the host. Success means that nothing is left. */
int sandbox_destroy(struct sandbox *sandbox);

void sandbox_announce(const struct sandbox *sandbox, const char *state);

/* A sentence for the user, on standard error and as an event. */
void sandbox_tell(const struct event_sink *sink, const char *operation, const char *rule,
                  const char *sentence);

/* Clears what killed supervisors left behind. Live sandboxes are not touched. */
int sandboxes_sweep(const struct machine *machine);
