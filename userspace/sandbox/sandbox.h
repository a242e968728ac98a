/* The life of a sandbox, the same on every substrate: create, claim, exec, destroy. */
#pragma once

#include "egress/network.h"
#include "enforce/cgroup.h"
#include "enforce/kernel_events.h"
#include "enforce/machine.h"
#include "sandbox/identity.h"
#include "sandbox/record.h"

struct init_process {
    pid_t pid; /* 0 when there is none; killing it ends every process of the sandbox */
    int pidfd;
    int channel;
    int workspace; /* stays readable after the init has gone */
    int console;   /* the master of the only terminal that the substrate can use, or -1 */
};

struct sandbox {
    char id[SANDBOX_ID_SIZE];
    struct plan *plan;
    struct machine *machine;
    const struct event_sink *sink;
    bool report_allowed;
    /* Null, or the folders of a limit that it shares with others. Its gateway goes there too. */
    const struct hierarchy *shared;
    struct identity identity;
    struct record record;
    struct cgroup cgroup, gateway_cgroup;
    struct binding binding;
    struct kernel_events events;
    struct init_process init;
    struct network network;
    struct usage usage;   /* known once it has been stopped */
    uint64_t lost_events; /* likewise */
};

/* What makes a sandbox one task's. */
struct task_inputs {
    const char *input; /* a host file or folder to copy into the workspace, or null */
};

/* Something else for the supervisor to attend to while a command runs. */
struct duty {
    int fd;
    void (*serve)(void *context); /* when `fd` is readable; null for no duty */
    void *context;
};

struct command {
    const char *program, *folder;
    char *const *arguments;
    const strings *environment;
    int streams[3];
    int signals; /* a signalfd whose signals are passed on, or -1 */
    struct duty duty;
};

enum outcome {
    OUTCOME_ERROR, /* bailey failed or refused */
    OUTCOME_EXITED,
    OUTCOME_SIGNALED,
    OUTCOME_TIMEOUT,
    OUTCOME_OUT_OF_MEMORY,
    OUTCOME_NOT_PERMITTED,
    OUTCOME_NOT_FOUND,
};

struct result {
    enum outcome outcome;
    int exit_code;
    int signal; /* that ended the command, or 0 */
    int error;  /* why it could not be run, or 0 */
};

/* Gives a dormant sandbox its id. From here on it must not move, and must be destroyed. */
int sandbox_init(struct sandbox *sandbox, const struct event_sink *sink);

/* Builds every boundary and starts the init. It may add limits to the plan, so check that after. */
int sandbox_create(struct sandbox *sandbox, struct plan *plan, struct machine *machine);
int sandbox_claim(struct sandbox *sandbox, const struct task_inputs *claim);

/* Puts one that shares a limit, and has run no command, under another. On failure, destroy it. */
int sandbox_move(struct sandbox *sandbox, const struct hierarchy *shared);

/* Runs a command until it ends or the plan's timeout passes. None of its processes outlives it. */
int sandbox_exec(struct sandbox *sandbox, const struct command *command, struct result *out);

/* Starts the gateway's process, in its cgroup if it is to have one. */
int sandbox_launch_gateway(struct sandbox *sandbox);

/* For a sandbox that was created without a gateway. It allows nothing yet. */
int sandbox_start_gateway(struct sandbox *sandbox);

/* Ends every process at once. The workspace can still be read. */
void sandbox_stop(struct sandbox *sandbox);

/* Stops it, and removes all that it put on the host. Success means that nothing is left. */
int sandbox_destroy(struct sandbox *sandbox);

void sandbox_announce(const struct sandbox *sandbox, const char *state);

/* The event for a program that a mount refused without one. */
void sandbox_report_not_run(const struct plan *plan, const struct event_sink *sink,
                            const char *path, uint16_t rule);

/* Clears what killed supervisors left behind. Live sandboxes are not touched. */
int sandboxes_sweep(const struct machine *machine);
