/* Where on this host the caller may make cgroups. */
#pragma once

#include "policy/caller.h"
#include "policy/host.h"

struct hierarchy {
    const char *mount;   /* of cgroup v2, or null */
    const char *unified; /* the v2 folder to make cgroups in, or null */
    /* For each controller: `unified`, a v1 folder, or null. */
    const char *parents[CONTROLLER_COUNT];
};

/* Finding none is no error. */
int hierarchy_find(struct arena *arena, const struct caller *caller, struct hierarchy *out);

const char *controller_name(enum controller controller);
