/*
 * What the host can learn about a container that others start. `bailey hook` and the node agent
 * both use this. The hook sees a container only before it runs, so it can ask the first process.
 * The agent also sees running ones, whose processes may mislead, so it goes by config.json.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "enforce/packet_filter.h"

#define CONTAINER_JSON_MAX (16 << 20)

struct container_info {
    struct arena *arena;
    const char *host; /* the /proc folder of a process that is in the host's namespaces */

    /* From the runtime's state. */
    const char *id, *bundle;
    pid_t pid;

    /* From config.json. */
    const char *rootfs; /* as written there */
    const char *cwd;
    const char *search_path, *home; /* PATH and HOME, or null */
    uint64_t capabilities; /* all that it holds or could gain; its process has yet to drop any */

    /* From the host. Each descriptor is -1 until it is found. */
    int process; /* the first process's folder in /proc */
    int cgroup;  /* under gVisor, that of the whole sandbox */
    int network;
    const char *network_path;
    uint64_t network_id;
    uint32_t runtime_mounts; /* the inode of the runtime's mount namespace */
    const char *root; /* where this process finds its tree; with null, every file is denied */
    bool host_network;
    bool host_mounts;
    bool own_kernel;      /* it runs under gVisor */
    bool own_stack;       /* gVisor writes frames itself, unless --network says otherwise */
    bool own_raw_sockets; /* gVisor was started with --net-raw */
    struct packet_filter packet_filter;
    const char *open_link; /* why its links cannot all have tc programs, or null */

    /* From the node agent. */
    bool in_pod;
    const json_t *config;     /* borrowed */
    const char *config_error; /* why the config's process could not be read, or null */
    const char *mounted_at;   /* where the runtime has mounted its tree; null if it is running */
    const char *no_gateway;   /* why its pod cannot have a gateway, or null */
    bool lenient; /* it runs whatever the plan says, so what cannot be enforced is left out */
};

#define CONTAINER_INFO_NONE                                                                        \
    ((struct container_info){                                                                      \
        .host = "/proc/thread-self", .process = -1, .cgroup = -1, .network = -1})

/* oci.c: each fills in its part of `info`, and changes nothing if it fails. */
int container_parse_state(struct blob text, struct container_info *info);
int container_parse_config(struct blob text, struct container_info *info);
int container_read_config(const json_t *config, struct container_info *info);

/* oci.c: each gives null where the config has none. */
const char *oci_variable(const json_t *config, const char *name);
const json_t *oci_namespace(const json_t *config, const char *type);
const char *oci_mount_source(const json_t *config, const char *destination);

/* Completes `info` from the state of a container that has not started. Close it in any case. */
int container_inspect(struct container_info *info, const char *cgroup_mount);
void container_info_close(struct container_info *info);

/* The steps of that, for the node agent, which finds the cgroup by the kubelet's naming. */
int container_open_process(struct container_info *info);
int container_open_cgroup(const char *path, int *fd);
int container_find_gvisor(struct container_info *info);
int container_find_namespaces(struct container_info *info);

/* Fills in `packet_filter` and `open_link`. */
int container_survey_links(struct container_info *info);

/* Moves this process into the container's mount namespace for good, and sets `root`. */
int container_enter_mounts(struct container_info *info);

/* Calls `work` in the network namespace of `process`, which is a folder in /proc. */
int in_network_of(const char *process, int (*work)(void *context), void *context);

/* Gives the rest of the line that begins with `start`, in a file of the /proc folder `process`. */
int process_field(struct arena *arena, int process, const char *file, const char *start,
                  const char **out);
