/* What a host can enforce for this caller. enforce/machine.c finds it out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* The Landlock ABI from which connecting to a unix socket can be refused. */
#define LANDLOCK_ABI_SOCKETS 9

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_COUNT,
};

#define CGROUP_ROOT "/sys/fs/cgroup"

struct host {
    bool bpf_lsm;
    bool bpf_net;
    const char *no_lsm; /* why not, and how to get it */
    const char *no_net;
    int landlock;               /* its ABI, or 0 */
    bool helpers_have_landlock; /* in a plan, where `landlock` is what the substrate can use */
    bool links_by_descriptor;   /* without privilege, which gVisor's file server needs */
    bool tmpfs_attributes;      /* which an overlay on it needs to remove a lower folder */
    bool controllers[CONTROLLER_COUNT];
    bool cgroup_v2_only;
    strings cgroup_v1; /* the hierarchies that bear on memory and CPU, such as "cpu,cpuacct" */
    uint64_t memory;   /* bytes */
    /* These two are known only for a substrate with a guest. */
    const char *no_kvm;
    unsigned cpus;
};
