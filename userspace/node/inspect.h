/* A pod's container as the host shows it, whether it is about to start or is running. */
#pragma once

#include <jansson.h>

#include "container/plan.h"
#include "enforce/pod_link.h"

struct container_info {
    struct container container;
    const json_t *config; /* borrowed from the request */
    const char *rootfs;   /* from the hook, where its tree is mounted; null if it is running */
    const char *unread;   /* why its config says nothing of its process, or null */
    const char *name;
    const char *pod_cgroup_path, *network_path;
    int cgroup, pod_cgroup; /* under gVisor the first is the whole sandbox's */
    int process;            /* the first one's folder in /proc */
    int network;            /* -1 if it cannot be found */
    uint64_t network_id;
    uint32_t runtime_mounts;
    struct pod_links links; /* none on the host's network */
};

#define CONTAINER_INFO_NONE                                                                        \
    ((struct container_info){.cgroup = -1, .pod_cgroup = -1, .process = -1, .network = -1})

/*
 * `request` has the container's id, pid and config, and from the hook, its root. A container that
 * is running cannot make this fail or wait: it rests on the config and the cgroup, and whatever
 * else is missing leaves stricter terms. Whatever the result, close `out` afterwards.
 */
int inspect(struct arena *arena, const char *cgroup_mount, const char *uid, const json_t *request,
            struct container_info *out);
void container_info_close(struct container_info *info);

/* Moves this process into the container's mounts for good, and sets the container's root. */
int container_info_enter_mounts(struct container_info *info);

/* Calls `work` in the host's network namespace. */
int in_host_network(int (*work)(void *context), void *context);
