/* The node's one set of kernel programs and maps, as a process holds it. */
#pragma once

#include <linux/bpf.h>

#include "base/macros.h"

enum map_id {
    MAP_BINDINGS,
    MAP_OWNERS,
    MAP_TABLES,
    MAP_RINGS,
    MAP_LOST,
    MAP_EPOCH,
    MAP_COUNT,
};

enum tc_id {
    TC_GUARD,
    TC_FILTER_VETH,
    TC_MARK_LOOPBACK,
    TC_FILTER_LOOPBACK,
    TC_CONTAINER_GUARD,
    TC_CONTAINER_HEAR,
    TC_POD_LEAVE,
    TC_POD_ARRIVE,
    TC_COUNT,
};

#define NET_PROGRAMS 12 /* a sandbox's, then a container's */
#define LINKS_MAX 48

struct programs {
    int maps[MAP_COUNT];
    int net[NET_PROGRAMS];
    int tc[TC_COUNT];
    /* The LSM programs stay attached while any process holds these, pinned or not. */
    int links[LINKS_MAX];
    size_t link_count;
    char no_lsm[512]; /* why there are no links */
};

void programs_init(struct programs *programs);

/* Loads the programs that are built in, and pins them in a new folder of a bpffs. */
int programs_load_net(const char *folder);
int programs_load_lsm(const char *folder);

/* Unpins the LSM programs, and notes the reason for later runs. */
int programs_drop_lsm(const char *folder, const char *reason);

/* Opens what is pinned in a folder. A folder that is not there is -ENOENT. */
int programs_open(const char *folder, struct programs *out);

/* Opens only what says which cgroups are bound, in the set of any release. */
int programs_open_bindings(const char *folder, struct programs *out);
void programs_close(struct programs *programs);

/* They stay attached for as long as the cgroup exists, whatever happens to this process. */
int programs_attach_net(const struct programs *programs, int cgroup, bool container);

/*
 * For a pod's cgroup, which may have some already: attaches a container's programs if they are not
 * there, and then detaches those of other releases. With null it detaches them all.
 */
int programs_replace_net(const struct programs *programs, int cgroup);

/* Differs whenever the built-in programs do. */
const char *programs_version(void);
