/* tc programs on all of a container's links, for the frames that cgroup programs do not see. */
#pragma once

#include "base/arena.h"
#include "enforce/bind.h"

struct packet_filter {
    int network;                     /* the container's namespace; borrowed */
    strings peers;                   /* the far ends of its veths, in this process's namespace */
    const char *open_link;           /* why a link cannot be filtered, or null */
    bool of_pod;                     /* see tc_put() */
    const struct programs *programs; /* the caller sets it for packet_filter_apply() */
};

/* Finds the links. It changes nothing. */
int packet_filter_survey(struct arena *arena, int network_namespace, struct packet_filter *out);

/* Without BPF-LSM: drops frames from packet sockets. The programs go when the links do. */
int packet_filter_apply(struct packet_filter *filter);

/* For a container with a network stack of its own: judges every frame by its binding. */
int packet_filter_guard(const struct packet_filter *filter, const struct binding *binding);
