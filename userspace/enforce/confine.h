/* What a process gives up for good before it becomes the sandbox's init. */
#pragma once

#include "init/restrict.h"
#include "plan/plan.h"

/* Capabilities, new privileges and system calls, for the calling thread. */
int confine_thread(const struct plan *plan, int *listener);

int confine_resources(const struct plan *plan);

/* The parts, for an init that a runtime starts and that confines itself. */
size_t confine_limits(const struct plan *plan, struct resource_limit out[RESOURCE_LIMITS_MAX]);
struct blob confine_filter(const struct plan *plan);
unsigned confine_filter_flags(const struct plan *plan);
int confine_drop_capabilities(void);

/*
 * Refuses setuid and setgid bits alone, to a runtime that writes files for the command. With
 * `listener` a chmod is passed to whoever has that, and it is -1 where nobody can.
 */
int confine_file_modes(int *listener);
