/* What a policy means for a container that others start. docs/containers.md has the rules. */
#pragma once

#include "container/inspect.h"
#include "plan/plan.h"

/* Where a pod's containers find the CA stores of its gateway. */
#define POD_TRUST_FOLDER "/etc/bailey/trust"

struct container_plan {
    struct plan plan; /* its table and rule statuses */
    uint32_t flags;   /* of the binding */
};

/* Whether the container could send frames that the cgroup programs miss and only tc would see. */
bool container_needs_tc(const struct container_info *container, const struct host *host);

/* Fails, with the remedy, if the policy cannot be enforced. Adds derived rules to `policy`. */
int container_plan(struct policy *policy, const struct container_info *container,
                   const struct host *host, struct container_plan *out);

/* Whether the container has a capability with which it could bypass the policy. */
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
 * paths.c: gives the plan the file and exec rules on the container's own paths, sorted,
 * and a status for each that could not be fully resolved. A lenient container loses a grant that
 * cannot be resolved. For such a restriction this fails, unless the cause is a loop of symlinks.
 */
int container_resolve(struct policy *policy, const struct container_info *container,
                      struct plan *plan);
