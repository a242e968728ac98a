/* The tc programs on a pod's own links, and the veth to its gateway. See bpf/pod.bpf.c. */
#pragma once

#include "enforce/bind.h"
#include "enforce/tproxy.h"

#define POD_LINKS_MAX 16

struct pod_links {
    int network;                   /* the pod's namespace; borrowed */
    unsigned index[POD_LINKS_MAX]; /* its Ethernet links that are up; the first is redirected */
    size_t count;
    uint8_t hardware[6]; /* of the first */
    bool others;         /* it has a link that is not among them */
};

/* It changes nothing. */
int pod_links_survey(int network_namespace, struct pod_links *out);

/* The binding must be armed, since the programs drop every frame of a pod that has none. */
int pod_links_put(const struct pod_links *links, const struct binding *binding);

/*
 * Makes the gateway's sockets, for IPv4 and IPv6, in a namespace that lasts as long as they do, and
 * joins it to the pod by a veth. It leaves those for IPv6 as they are if there is none.
 */
int pod_links_wire(const struct pod_links *links, const struct binding *binding,
                   int sockets[2][TPROXY_SOCKETS]);

/* Undoes pod_links_put() and pod_links_wire(). */
int pod_links_take_off(const struct pod_links *links);

/* The same, and removes the packet filter from the pod's loopback. */
int pod_links_clear(int network_namespace);
