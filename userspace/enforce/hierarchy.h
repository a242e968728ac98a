/* Where on this host the caller may make cgroups. */
#pragma once

#include "base/caller.h"
#include "plan/host.h"

struct hierarchy {
    const char *mount;   /* of cgroup v2, or null */
    const char *unified; /* the v2 folder to make cgroups in, or null */
    /* For each controller: `unified`, a v1 folder, or null. */
    const char *parents[CONTROLLER_COUNT];
    const char *own; /* the v2 cgroup that this process started in, or null */
    /* The thousandths of a CPU that all cgroups in these folders share, or 0 for no such bound. */
    uint64_t shared_cpus;
    strings v1; /* see struct host */
};

/* Finding none is no error. An ordinary user's process may move to a systemd scope for it. */
int hierarchy_find(struct arena *arena, const struct caller *caller, struct hierarchy *out);

/* The same, one folder further down. It makes nothing. */
int hierarchy_below(struct arena *arena, const struct hierarchy *hierarchy, const char *name,
                    struct hierarchy *out);

/*
 * Lowers `amount` to the least limit of the cgroups around the folder for `controller`. It is in
 * bytes, processes, or thousandths of a CPU.
 */
int hierarchy_capacity(const struct hierarchy *hierarchy, enum controller controller,
                       uint64_t *amount);

const char *controller_name(enum controller controller);
