/*
 * Redirects a network namespace's outbound traffic to the gateway's sockets, with TPROXY. The
 * namespace still has no route out, so without the gateway nothing leaves.
 */
#pragma once

#include <stdbool.h>

enum tproxy_socket {
    TPROXY_TCP,
    TPROXY_UDP,
    TPROXY_RAW, /* for replies to datagrams */
    TPROXY_SOCKETS,
};

/* Enters the namespace, and the user namespace that owns it if that is needed. */
int tproxy_enter(int network_namespace);

/* Makes every address of a family local, so that the kernel refuses what nothing listens for. */
int tproxy_claim_addresses(bool ipv4);

/*
 * Sets up one address family in the namespace of this process, which must be a sandbox's. It is
 * -EAFNOSUPPORT where the kernel has no IPv6.
 */
int tproxy_open(bool ipv4, int sockets[TPROXY_SOCKETS]);

/* For a pod's gateway, in two steps: only what arrives on `link` is local, and then the sockets. */
int tproxy_claim_arrivals(bool ipv4, const char *link);
int tproxy_listen(bool ipv4, int sockets[TPROXY_SOCKETS]);
