/* Binds a policy to a container that its runtime has created and not yet started. */
#pragma once

#include "container/plan.h"
#include "enforce/kernel_events.h"
#include "enforce/machine.h"

/* container_inspect.c: what the host shows of a container's first process. */
struct container_handles {
    int cgroup, network;
    uint32_t runtime_mounts;
};

#define CONTAINER_HANDLES_NONE ((struct container_handles){.cgroup = -1, .network = -1})

/* Completes `container`, of which it needs the state. Whatever the result, close `handles`. */
int container_inspect(struct arena *arena, const struct hierarchy *hierarchy,
                      struct container *container, struct container_handles *handles);
void container_handles_close(struct container_handles *handles);

/* Parts of that. `process` is its open folder in /proc. */
int container_find_gvisor(struct arena *arena, int process, struct container *container);

/* What follows `start` on the line that begins so, in one of a process's files. */
int process_field(struct arena *arena, int process, const char *file, const char *start,
                  const char **out);

/* It must stay where it is while it is bound. */
struct bound_container {
    struct machine *machine;
    struct container_plan planned;
    struct binding binding;
    struct kernel_events events;
    int presence; /* its cgroup.events */
};

/*
 * `machine` has been probed, and this lets go of its lock on the pins. `sink` may be null. The
 * rules then hold for as long as the container runs, whatever happens to this process.
 */
int container_bind(struct machine *machine, struct policy *policy, struct container *container,
                   const struct event_sink *sink, struct bound_container *bound);

/*
 * Delivers the events that wait. Call it when the binding's ring is readable, when `presence` has
 * POLLPRI, and now and then, since a cgroup that is removed at once gives no notice. When the last
 * process has ended it releases the binding, sets *lost, and returns 0; until then, 1.
 */
int container_tend(struct bound_container *bound, uint64_t *lost);

/* Whether its last process has ended. */
bool container_has_ended(const struct bound_container *bound);
