/*
 * Resolves a container's file rules in a process of its own. The container controls its filesystem,
 * so it can make a lookup there hang or take any time.
 */
#pragma once

#include "container/plan.h"

struct resolver_process {
    pid_t pid;
    int pidfd;
    int link; /* readable once it has answered or ended; -1 if there is no process */
};

#define RESOLVER_NONE ((struct resolver_process){.pidfd = -1, .link = -1})

/* `planned` was made with no root, so it denies every file. */
int resolver_start(struct container_info *info, struct policy *policy,
                   const struct container_plan *planned, struct resolver_process *out);

/*
 * Gives `planned` the table and the further rule statuses. It is -EAGAIN while there is no answer.
 */
int resolver_collect(const struct resolver_process *resolver, struct container_plan *planned);

/* Whether it is running or waits for a processor, as any process may on a busy node. */
bool resolver_is_runnable(const struct resolver_process *resolver);

/* Kills the resolver. It does not wait for one that is stuck in the kernel. */
void resolver_stop(struct resolver_process *resolver);
