/* A container that others start, and what a policy means for it. docs/containers.md has the rules.
 */
#pragma once

#include "container/inspect.h"
#include "plan/plan.h"

/* Where a pod's containers find the CA stores of its gateway. */
#define POD_TRUST_FOLDER "/etc/bailey/trust"

struct container_plan {
    struct plan plan; /* its table and holds */
    uint32_t flags;   /* of the binding */
};

/* Whether it could write frames that only tc programs would see. */
bool container_needs_tc(const struct container_info *container, const struct host *host);

/* Fails, with the remedy, if the policy cannot be held. Adds derived rules to `policy`. */
int container_plan(struct policy *policy, const struct container_info *container,
                   const struct host *host, struct container_plan *out);

/* Whether it has a capability with which it could go round the policy. */
bool container_is_privileged(const struct policy *policy, const struct container_info *container);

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
int container_resolve(struct policy *policy, const struct container_info *container,
                      struct plan *plan);
