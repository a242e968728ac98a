/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* How user space ties a table to a cgroup. */
#pragma once

#include "tables.h"

#define BLY_SLOTS 16384   /* bindings at one time */
#define BLY_LEVELS_MAX 32 /* how deep a bound cgroup may lie */
#define BLY_RING_BYTES (128 * 1024)

enum bly_binding_flag {
    BLY_BIND_FILES = 1,
    BLY_BIND_NET = 2,
    BLY_BIND_REPORT_ALLOWED = 4, /* programs and connections that are allowed are events too */
    BLY_BIND_MEMORY_FILES_RUN = 8,
    BLY_BIND_STEERED = 16,   /* the synthetic range leads only to a gateway, which judges it */
    BLY_BIND_AUDITS = 32,    /* what the policy itself refuses is reported, and let through */
    BLY_BIND_GUEST = 4096,   /* its files and masks all come from a host, through one mount */
    BLY_BIND_ASKS = 1 << 15, /* what no rule decides goes on to the gateway, which asks the user */
    /*
     * The network of a container or pod that others started. The flags that follow are only for
     * these. A pod's containers have their file rules in bindings of their own, without this flag.
     */
    BLY_BIND_CONTAINER = 64,
    BLY_BIND_ADDRESSES = 128,    /* it has address rules; without, only metadata is refused */
    BLY_BIND_HOST_NETWORK = 256, /* its loopback is the host's, and needs a rule */
    BLY_BIND_FROM_EXEC = 512,    /* file rules hold for each process from its first exec */
    BLY_BIND_OWN_STACK = 1024,   /* a pod whose frames are judged on its links */
    BLY_BIND_RELAYED = 2048,     /* only queries to a metadata address are steered */
};

/* Keyed by the id of a cgroup, and in force for all below it. */
struct bly_binding {
    struct bly_layout layout;
    __u64 cgroup;
    __u32 flags;
    __u32 first_baseline_rule; /* audit mode excuses no rule from here on */
    __u32 runtime_mounts;      /* the inode of the mount namespace that the runtime works in */
    __u32 steered_link;        /* the index of a pod's link that leads to its gateway too */
    __u64 entered_before;      /* tasks that started before this time are not the runtime's */
    __u64 gateway_cgroup;      /* a pod's gateway is the only process in it */
};

/* The index of the link to a pod's gateway, in the pod's namespace. */
#define BLY_GATEWAY_LINK 0x7ba11e

_Static_assert(sizeof(struct bly_binding) == 72, "binding size");
