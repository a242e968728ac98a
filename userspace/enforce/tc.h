/* tc programs on a link, and work inside a network namespace. */
#pragma once

#include <bpf/libbpf.h>

enum tc_priority {
    TC_FIRST = 1,
    TC_SECOND,
};

/* A program that is there already is -EEXIST. */
int tc_attach(unsigned link, enum bpf_tc_attach_point side, int program, enum tc_priority priority);

/* For pods, which outlive a release: atomically replaces the program of an earlier tc_put(). */
int tc_put(unsigned link, enum bpf_tc_attach_point side, int program, enum tc_priority priority);
void tc_take_off(unsigned link);

/*
 * A program is loaded once for the host, so a filter of six instructions goes in front of it and
 * stamps each frame with the cgroup that owns the link. A map from links to cgroups would need
 * cleaning, and this does not.
 */
int tc_load_stamp(uint64_t cgroup);

/* Calls `work` with this thread in the namespace, and brings the thread back. */
int in_network(int network_namespace, int (*work)(void *context), void *context);
