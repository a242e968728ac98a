/* A pod's container as the host shows it, whether it is about to start or is running. */
#pragma once

#include <jansson.h>

#include "enforce/pod_link.h"
#include "policy/container.h"

struct sighting {
    struct container container;
    const json_t *config; /* borrowed from the request */
    const char *name;
    const char *pod_cgroup_path, *network_path;
    int cgroup, pod_cgroup; /* under gVisor the first is the whole sandbox's */
    int root, network;
    uint64_t network_id;
    uint32_t runtime_mounts;
    struct pod_links links; /* none on the host's network */
};

#define SIGHTING_NONE ((struct sighting){.cgroup = -1, .pod_cgroup = -1, .root = -1, .network = -1})

/*
 * `request` has the container's id, pid and config, and from the hook, its root. Whatever the
 * result, close `out` afterwards.
 */
int inspect(struct arena *arena, const char *cgroup_mount, const char *uid, const json_t *request,
            struct sighting *out);
void sighting_close(struct sighting *sighting);

/* Calls `work` in the host's network namespace. */
int in_host_network(int (*work)(void *context), void *context);
