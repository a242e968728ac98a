/* What a process gives up for good before it becomes the sandbox's init. */
#pragma once

#include "init/restrict.h"
#include "plan/plan.h"

/* For the calling thread: its capabilities and new privileges, and then its system calls. */
int confine_capabilities(bool is_root);
int confine_drop_capabilities(void);
int confine_calls(struct blob filter, unsigned flags, int *listener);

struct blob confine_filter(const struct plan *plan);
struct blob confine_filter_with_memfd(void); /* the one for wherever BPF-LSM is */
unsigned confine_filter_flags(const struct plan *plan);

int confine_resources(const struct plan *plan);

/* The same as data, for an init that a runtime or a guest starts. */
int confine_describe(const struct plan *plan, struct confinement *out);

/*
 * Refuses setuid and setgid bits alone, to a runtime that writes files for the command. With
 * `listener` a chmod is passed to whoever has that, and it is -1 where nobody can.
 */
int confine_file_modes(int *listener);
