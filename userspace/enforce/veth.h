/*
 * The wire for a sandbox that has a network stack of its own. One end is in a namespace that has
 * nothing else. The other is in the sandbox's usual namespace, where what arrives is steered like
 * any local traffic.
 */
#pragma once

#include "base/macros.h"

#define VETH_OUTER "gate"

/* Moves the calling process from the sandbox's network namespace into the new one. */
int veth_enter(void);

/*
 * For a guest, that wire goes on through two descriptors that carry whole frames. The first is on
 * the host, at an inner end with no address. The second is that end again, in the guest.
 */
int veth_open_frames(void);
int veth_open_tap(void);

/*
 * The wire from a pod to this thread's namespace, a new one that is to hold the gateway's sockets.
 * Given the address of the pod's own link, neither end needs to know the other's neighbours.
 */
int veth_join_pod(int pod_namespace, const uint8_t hardware[6], bool *ipv6);

/* In the pod's namespace: removes that wire, if it is there. */
void veth_leave_pod(void);

/* In this process's own network namespace. */
int loopback_up(void);
