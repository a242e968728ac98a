/* A container that others start, and what a policy means for it. docs/containers.md has the rules.
 */
#pragma once

#include "plan/plan.h"

#define CONTAINER_JSON_MAX (16 << 20)

/* Where a pod's containers find the CA stores of its gateway. */
#define POD_TRUST_FOLDER "/etc/bailey/trust"

struct container {
    /* From the runtime's state. */
    const char *id, *bundle;
    pid_t pid;
    /* From the bundle's config.json. */
    const char *rootfs; /* as written there */
    const char *cwd;
    const char *search_path, *home; /* PATH and HOME, or null */
    uint64_t capabilities; /* all that it holds or could gain; its process has yet to drop any */
    /* From its first process. */
    const char *root; /* where this process finds its tree; with null, every file is denied */
    bool host_network;
    bool host_mounts;
    bool own_kernel;       /* gVisor */
    bool own_stack;        /* it writes frames, as it does unless --network says otherwise */
    bool own_raw_sockets;  /* which it has only with --net-raw */
    const char *open_link; /* why its links cannot all have tc programs, or null */
    /* From the node agent. */
    bool in_pod;
    const char *no_gateway; /* in a pod, why it can have none, or null */
    bool lenient;           /* it runs whatever the plan says, so what cannot be held is left out */
};

/* container_oci.c: each fills in its part of `container`. */
int container_parse_state(struct arena *arena, struct blob text, struct container *container);
int container_parse_config(struct arena *arena, struct blob text, struct container *container);

struct container_plan {
    struct plan plan; /* its table and holds */
    uint32_t flags;   /* of the binding */
};

/* Whether it could write frames that only tc programs would see. */
bool container_needs_tc(const struct container *container, const struct host *host);

/* Fails, with the remedy, if the policy cannot be held. Adds derived rules to `policy`. */
int container_plan(struct policy *policy, const struct container *container,
                   const struct host *host, struct container_plan *out);

/* Whether it has a capability with which it could go round the policy. */
bool container_is_privileged(const struct policy *policy, const struct container *container);

/* Whether the policy has a name, a secret or a method rule. */
bool container_needs_gateway(const struct policy *policy);

/* Whether only listed programs, and perhaps the system's, may run. */
static inline bool container_lists_programs(const struct policy *policy)
{
    return (policy->sections & SECTION_EXEC_ALLOW) ||
           policy->settings[SETTING_EXEC_SYSTEM].origin.layer > LAYER_BASELINE;
}

/*
 * container_paths.c: gives the plan the file and exec rules on the container's own paths, sorted,
 * and a hold for each that could not be followed to its end. A lenient container loses a grant that
 * cannot be resolved. For such a restriction this fails, unless the cause is a loop of symlinks.
 */
int container_resolve(struct policy *policy, const struct container *container, struct plan *plan);
