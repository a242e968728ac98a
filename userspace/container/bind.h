/* Binds a policy to the cgroup of a container or a pod that others start. */
#pragma once

#include "container/plan.h"
#include "enforce/kernel_events.h"
#include "enforce/machine.h"

/* It must stay where it is while it is bound. The owner sets the first three members. */
struct bound_container {
    struct machine *machine;
    const struct event_sink *sink; /* may be null for container_bind() */
    uint64_t *lost;                /* each binding's lost events are added here when it ends */
    struct container_plan planned;
    struct binding binding;
    struct kernel_events events;
    uint64_t cgroup;
    int presence; /* the cgroup's cgroup.events */
};

#define BOUND_CONTAINER(...)                                                                       \
    ((struct bound_container){__VA_ARGS__, .binding.ring = -1, .presence = -1})

/*
 * Inspects, plans and binds a container that has not started and has no binding. The machine has
 * been probed, and this releases its lock on the pins. The rules then hold for as long as the
 * container runs, whatever happens to this process.
 */
int container_bind(struct bound_container *bound, struct policy *policy,
                   struct container_info *info);

/* Sets `cgroup` and `presence`. */
int container_watch(struct bound_container *bound, int cgroup);

/*
 * Puts the planned table in force on a watched cgroup whose processes may be running. It replaces
 * the binding of `old`, which may be null, or any other that the cgroup has. The caller attaches
 * the network programs.
 */
int container_rebind(struct bound_container *bound, struct bound_container *old, int cgroup,
                     struct bly_binding terms);

/* Attaches the packet filter that container_survey_links() prepared. */
int container_filter_links(const struct bound_container *bound, struct container_info *info);

/*
 * Delivers the events that wait. Call it when the binding's ring is readable, when `presence` has
 * POLLPRI, and now and then, since a cgroup that is removed at once gives no notice. When the last
 * process has ended it releases the binding and returns 0; until then, 1.
 */
int container_tend(struct bound_container *bound);

/* Whether its last process has ended. */
bool container_has_ended(const struct bound_container *bound);

/* Closes the descriptors. The binding stays in force. */
void bound_container_close(struct bound_container *bound);
