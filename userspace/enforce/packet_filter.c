#include "enforce/packet_filter.h"

#include <net/if.h>

#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>

#include "base/fd.h"
#include "base/text.h"
#include "enforce/link_guard.h"
#include "enforce/netlink.h"
#include "enforce/tc.h"

struct interface {
    unsigned index, flags, peer;
    int peer_namespace; /* by its id in the interface's own; -1 if it is that one */
    bool veth;
    char name[IFNAMSIZ];
};

struct interfaces {
    struct arena *arena;
    VEC(struct interface) list;
};

static void close_socket(struct mnl_socket **socket)
{
    if (*socket)
        mnl_socket_close(*socket);
}

/* The request must ask for a dump or an acknowledgement, either of which ends the answer. */
static int ask(const struct nlmsghdr *request, mnl_cb_t read, void *context)
{
    SCOPED(close_socket) struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    _Alignas(struct nlmsghdr) char answer[32768];
    int state = MNL_CB_OK;

    if (!socket || mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
        state = MNL_CB_ERROR;
    while (state == MNL_CB_OK) {
        ssize_t got = mnl_socket_recvfrom(socket, answer, sizeof(answer));

        state = got < 0 ? MNL_CB_ERROR : mnl_cb_run(answer, got, 0, 0, read, context);
    }
    return state == MNL_CB_ERROR ? fail_errno("cannot list the network's links") : 0;
}

static int read_kind(const struct nlattr *attribute, void *context)
{
    if (mnl_attr_get_type(attribute) == IFLA_INFO_KIND)
        *(bool *)context = text_is(mnl_attr_get_str(attribute), "veth");
    return MNL_CB_OK;
}

static int read_attribute(const struct nlattr *attribute, void *context)
{
    struct interface *interface = context;
    uint16_t type = mnl_attr_get_type(attribute);

    if (type == IFLA_IFNAME)
        snprintf(interface->name, sizeof(interface->name), "%s", mnl_attr_get_str(attribute));
    else if (type == IFLA_LINK)
        interface->peer = mnl_attr_get_u32(attribute);
    else if (type == IFLA_LINK_NETNSID)
        interface->peer_namespace = (int)mnl_attr_get_u32(attribute);
    else if (type == IFLA_LINKINFO)
        return mnl_attr_parse_nested(attribute, read_kind, &interface->veth);
    return MNL_CB_OK;
}

static int read_interface(const struct nlmsghdr *message, void *context)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    struct interface interface = {
        .index = header->ifi_index, .flags = header->ifi_flags, .peer_namespace = -1};
    struct interfaces *all = context;

    mnl_attr_parse(message, sizeof(*header), read_attribute, &interface);
    return VEC_PUSH(all->arena, &all->list, interface) < 0 ? MNL_CB_ERROR : MNL_CB_OK;
}

static int list_interfaces(void *context)
{
    struct batch request = {0};
    struct interfaces *all = context;
    int result = -EINTR;

    batch_begin(&request, RTM_GETLINK, NLM_F_DUMP, sizeof(struct ifinfomsg));
    /* A link that comes or goes meanwhile interrupts the list. */
    for (int try = 0; result == -EINTR && try < 100; try++) {
        all->list.count = 0;
        result = ask(request.last, read_interface, all);
    }
    return result;
}

static int read_id_attribute(const struct nlattr *attribute, void *context)
{
    if (mnl_attr_get_type(attribute) == NETNSA_NSID)
        *(int *)context = (int)mnl_attr_get_u32(attribute);
    return MNL_CB_OK;
}

static int read_id(const struct nlmsghdr *message, void *context)
{
    return mnl_attr_parse(message, sizeof(struct rtgenmsg), read_id_attribute, context);
}

/* The id by which this namespace's links name the other, once they have been listed; or -1. */
static int find_namespace_id(int network_namespace, int *id)
{
    struct batch request = {0};

    batch_begin(&request, RTM_GETNSID, NLM_F_ACK, sizeof(struct rtgenmsg));
    mnl_attr_put_u32(request.last, NETNSA_FD, network_namespace);
    *id = -1;
    return ask(request.last, read_id, id);
}

static const char *find_peer(const struct interfaces *own, int id, const struct interface *inner)
{
    VEC_EACH (outer, &own->list)
        if (id >= 0 && outer->veth && outer->peer_namespace == id && outer->peer == inner->index)
            return outer->name;
    return NULL;
}

int packet_filter_survey(struct arena *arena, int network_namespace, struct packet_filter *out)
{
    struct interfaces inside = {.arena = arena}, own = {.arena = arena};
    struct packet_filter filter = {.network = network_namespace};
    int id;

    TRY(in_network(network_namespace, list_interfaces, &inside));
    TRY(list_interfaces(&own));
    TRY(find_namespace_id(network_namespace, &id));
    VEC_EACH (inner, &inside.list) {
        const char *peer = find_peer(&own, id, inner);

        /* Every namespace has a few tunnel devices that are down. */
        if (peer)
            TRY(VEC_PUSH(arena, &filter.peers, peer));
        else if (inner->index != LOOPBACK_INDEX && inner->index != BLY_GATEWAY_LINK &&
                 (inner->flags & IFF_UP))
            NEED(filter.open_link =
                     arena_printf(arena, "its link %s is not a veth to the host", inner->name));
    }
    /* Some engines connect a container only after its hooks have run. */
    if (!filter.open_link && filter.peers.count == 0)
        filter.open_link = "it has no link yet";
    *out = filter;
    return 0;
}

/* Containers may share their links, so another may have been here first. */
static int attach(const struct packet_filter *filter, unsigned link, enum bpf_tc_attach_point side,
                  enum tc_id program)
{
    int result =
        (filter->of_pod ? tc_put : tc_attach)(link, side, filter->programs->tc[program], TC_FIRST);

    return result == -EEXIST ? 0 : result;
}

static int filter_loopback(void *context)
{
    TRY(attach(context, LOOPBACK_INDEX, BPF_TC_EGRESS, TC_MARK_LOOPBACK));
    return attach(context, LOOPBACK_INDEX, BPF_TC_INGRESS, TC_FILTER_LOOPBACK);
}

int packet_filter_apply(struct packet_filter *filter)
{
    VEC_EACH (peer, &filter->peers)
        TRY(attach(filter, if_nametoindex(*peer), BPF_TC_INGRESS, TC_FILTER_VETH));
    return in_network(filter->network, filter_loopback, filter);
}

int packet_filter_guard(const struct packet_filter *filter, const struct binding *binding)
{
    SCOPED_FD own = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

    VEC_EACH (peer, &filter->peers)
        TRY(binding_guard_link(binding, own, *peer));
    return 0;
}
