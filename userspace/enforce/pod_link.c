#include "enforce/pod_link.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <sched.h>

#include "base/fd.h"
#include "base/text.h"
#include "enforce/netlink.h"
#include "enforce/tc.h"
#include "enforce/veth.h"

static void note_link(struct pod_links *links, const struct ifaddrs *entry)
{
    const struct sockaddr_ll *link = (const struct sockaddr_ll *)entry->ifa_addr;

    /* A link that has no hardware address is listed with none. */
    if (!(entry->ifa_flags & IFF_UP) || (entry->ifa_flags & IFF_LOOPBACK) ||
        (link && (link->sll_family != AF_PACKET || link->sll_ifindex == BLY_GATEWAY_LINK)))
        return;
    if (!link || link->sll_hatype != ARPHRD_ETHER || links->count == POD_LINKS_MAX) {
        links->others = true;
        return;
    }
    links->index[links->count++] = link->sll_ifindex;
    if (links->count > 1 && !text_is(entry->ifa_name, "eth0"))
        return;
    links->index[links->count - 1] = links->index[0];
    links->index[0] = link->sll_ifindex;
    memcpy(links->hardware, link->sll_addr, sizeof(links->hardware));
}

static int list_links(void *context)
{
    struct ifaddrs *all;

    if (getifaddrs(&all) < 0)
        return fail_errno("cannot list the pod's links");
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        note_link(context, entry);
    freeifaddrs(all);
    return 0;
}

int pod_links_survey(int network_namespace, struct pod_links *out)
{
    struct pod_links links = {.network = network_namespace};

    TRY(in_network(network_namespace, list_links, &links));
    *out = links;
    return 0;
}

struct wiring {
    const struct pod_links *links;
    const struct binding *binding;
    int (*sockets)[TPROXY_SOCKETS];
};

/* tc_load_stamp()'s filter goes first: the pod may be running, and unstamped frames are dropped. */
static int put_stamped(const struct wiring *wiring, unsigned link, enum bpf_tc_attach_point side,
                       enum tc_id program)
{
    SCOPED_FD stamp = tc_load_stamp(wiring->binding->entry.cgroup);

    TRY(stamp);
    TRY(tc_put(link, side, stamp, TC_FIRST));
    return tc_put(link, side, wiring->binding->programs->tc[program], TC_SECOND);
}

static int put_all(void *context)
{
    const struct wiring *wiring = context;

    for (size_t i = 0; i < wiring->links->count; i++) {
        unsigned link = wiring->links->index[i];

        if (wiring->binding->entry.flags & BLY_BIND_OWN_STACK)
            TRY(put_stamped(wiring, link, BPF_TC_INGRESS, TC_CONTAINER_HEAR));
        TRY(put_stamped(wiring, link, BPF_TC_EGRESS, TC_POD_LEAVE));
    }
    return 0;
}

int pod_links_put(const struct pod_links *links, const struct binding *binding)
{
    return in_network(links->network, put_all, &(struct wiring){links, binding, NULL});
}

static int put_way_back(void *context)
{
    return put_stamped(context, BLY_GATEWAY_LINK, BPF_TC_INGRESS, TC_POD_ARRIVE);
}

static int wire_new_namespace(void *context)
{
    struct wiring *wiring = context;
    bool ipv6;

    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno("cannot make a network namespace");
    TRY(veth_join_pod(wiring->links->network, wiring->links->hardware, &ipv6));
    TRY(in_network(wiring->links->network, put_way_back, wiring));
    TRY(tproxy_listen(true, wiring->sockets[0]));
    return ipv6 ? tproxy_listen(false, wiring->sockets[1]) : 0;
}

int pod_links_wire(const struct pod_links *links, const struct binding *binding,
                   int sockets[2][TPROXY_SOCKETS])
{
    return in_network(links->network, wire_new_namespace,
                      &(struct wiring){links, binding, sockets});
}

static int take_off(void *context)
{
    const struct pod_links *links = context;

    veth_leave_pod();
    for (size_t i = 0; i < links->count; i++)
        tc_take_off(links->index[i]);
    return 0;
}

int pod_links_take_off(const struct pod_links *links)
{
    return in_network(links->network, take_off, (void *)links);
}

static int clear(void *context)
{
    TRY(list_links(context));
    tc_take_off(LOOPBACK_INDEX);
    return take_off(context);
}

int pod_links_clear(int network_namespace)
{
    return in_network(network_namespace, clear, &(struct pod_links){0});
}
