#include "enforce/veth.h"

#include <net/if.h>
#include <netinet/in.h>

#include <linux/ethtool.h>
#include <linux/if_link.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <linux/veth.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "binding.h"
#include "enforce/netlink.h"
#include "enforce/tc.h"
#include "enforce/tproxy.h"
#include "synthetic.h"

#define LINK_INDEX 2
/* The gateway's datagrams are never fragmented, so the largest must fit. */
#define LINK_MTU 65535
#define FRAMES_KEPT (4 << 20) /* bytes, or as many as the host allows */

struct end {
    const char *name;
    uint32_t place;
    uint8_t hardware[6];
    int index, mtu;
};

static const struct end inner = {
    "eth0", BLY_SYNTHETIC_GUEST, {2, 0, 0, 0, 0, 2}, LINK_INDEX, LINK_MTU};
static const struct end outer = {
    VETH_OUTER, BLY_SYNTHETIC_GATEWAY, {2, 0, 0, 0, 0, 1}, LINK_INDEX, LINK_MTU};

int loopback_up(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    SCOPED_FD fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return fail_errno("cannot bring up the sandbox's loopback");
    return 0;
}

static int send_requests(const struct batch *batch, const char *what)
{
    errno = -batch_send(batch, NETLINK_ROUTE);
    return errno ? fail_errno("cannot %s", what) : 0;
}

static void describe_end(struct nlmsghdr *message, struct ifinfomsg *link, const struct end *end)
{
    link->ifi_index = end->index;
    mnl_attr_put_strz(message, IFLA_IFNAME, end->name);
    mnl_attr_put(message, IFLA_ADDRESS, sizeof(end->hardware), end->hardware);
    mnl_attr_put_u32(message, IFLA_MTU, end->mtu);
    mnl_attr_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
}

static int make_pair(const struct end *here, const struct end *there, int other_namespace)
{
    struct batch batch = {0};
    struct ifinfomsg *link =
        batch_begin(&batch, RTM_NEWLINK, NLM_F_CREATE | NLM_F_ACK, sizeof(*link));
    struct nlmsghdr *message = batch.last;

    describe_end(message, link, here);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
    describe_end(message, mnl_nlmsg_put_extra_header(message, sizeof(*link)), there);
    mnl_attr_put_u32(message, IFLA_NET_NS_FD, other_namespace);
    mnl_attr_nest_end(message, peer);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    return send_requests(&batch, "make a veth pair, which needs the kernel's veth module");
}

/* With no link-local address and no neighbour discovery, the kernel sends nothing of its own over
 * it. */
static int bring_up(int index, bool ipv6)
{
    struct batch batch = {0};
    struct ifinfomsg *link;

    if (ipv6) {
        link = batch_begin(&batch, RTM_NEWLINK, NLM_F_ACK, sizeof(*link));
        link->ifi_index = index;
        struct nlattr *families = mnl_attr_nest_start(batch.last, IFLA_AF_SPEC);
        struct nlattr *family = mnl_attr_nest_start(batch.last, AF_INET6);
        mnl_attr_put_u8(batch.last, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
        mnl_attr_nest_end(batch.last, family);
        mnl_attr_nest_end(batch.last, families);
    }
    link = batch_begin(&batch, RTM_NEWLINK, NLM_F_ACK, sizeof(*link));
    *link = (struct ifinfomsg){
        .ifi_index = index, .ifi_flags = IFF_UP | IFF_NOARP, .ifi_change = IFF_UP | IFF_NOARP};
    return send_requests(&batch, "bring up the veth pair");
}

static uint8_t family_of(const struct batch *batch)
{
    return batch->ipv4 ? AF_INET : AF_INET6;
}

/* Returns the size of the address in bits. */
static uint8_t put_address(struct batch *batch, uint16_t type, const struct end *end)
{
    union bly_address address = bly_synthetic(end->place, batch->ipv4);
    struct blob bytes = address_bytes(&address);

    mnl_attr_put(batch->last, type, bytes.size, bytes.data);
    return bytes.size * 8;
}

static void add_neighbour(struct batch *batch, const struct end *end)
{
    struct ndmsg *neighbour =
        batch_begin(batch, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_ACK, sizeof(*neighbour));

    *neighbour = (struct ndmsg){
        .ndm_family = family_of(batch), .ndm_ifindex = LINK_INDEX, .ndm_state = NUD_PERMANENT};
    put_address(batch, NDA_DST, end);
    mnl_attr_put(batch->last, NDA_LLADDR, sizeof(end->hardware), end->hardware);
}

static struct rtmsg *add_route(struct batch *batch, uint8_t table, uint8_t scope)
{
    struct rtmsg *route =
        batch_begin(batch, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_ACK, sizeof(*route));

    *route = (struct rtmsg){.rtm_family = family_of(batch),
                            .rtm_table = table,
                            .rtm_protocol = RTPROT_STATIC,
                            .rtm_scope = scope,
                            .rtm_type = RTN_UNICAST};
    mnl_attr_put_u32(batch->last, RTA_OIF, LINK_INDEX);
    return route;
}

static int address_inner(bool ipv4)
{
    struct batch batch = {.ipv4 = ipv4};
    struct ifaddrmsg *own =
        batch_begin(&batch, RTM_NEWADDR, NLM_F_CREATE | NLM_F_ACK, sizeof(*own));

    *own = (struct ifaddrmsg){
        .ifa_family = family_of(&batch), .ifa_flags = IFA_F_NODAD, .ifa_index = LINK_INDEX};
    own->ifa_prefixlen = put_address(&batch, IFA_LOCAL, &inner);
    add_neighbour(&batch, &outer);
    add_route(&batch, RT_TABLE_MAIN, RT_SCOPE_UNIVERSE)->rtm_flags = RTNH_F_ONLINK;
    put_address(&batch, RTA_GATEWAY, &outer);
    return send_requests(&batch, "address the inner end of the veth pair");
}

/* The route is in the local table, where it beats the one that makes every address local. */
static int address_outer(bool ipv4)
{
    struct batch batch = {.ipv4 = ipv4};
    struct rtmsg *route = add_route(&batch, RT_TABLE_LOCAL, RT_SCOPE_LINK);

    route->rtm_dst_len = put_address(&batch, RTA_DST, &inner);
    add_neighbour(&batch, &inner);
    return send_requests(&batch, "route to the veth pair");
}

static int set_up_end(int network_namespace, int (*address)(bool ipv4), bool ipv6)
{
    if (setns(network_namespace, CLONE_NEWNET) < 0)
        return fail_errno("cannot enter a network namespace");
    TRY(bring_up(LINK_INDEX, ipv6));
    TRY(address ? address(true) : 0);
    return address && ipv6 ? address(false) : 0;
}

static void remove_link(int index)
{
    struct batch batch = {0};
    struct ifinfomsg *link = batch_begin(&batch, RTM_DELLINK, NLM_F_ACK, sizeof(*link));

    link->ifi_index = index;
    batch_send(&batch, NETLINK_ROUTE);
}

/* Leaves the calling process at the inner end, which gets its addresses if there is `address`. */
static int make_wire(int outside, int (*address)(bool ipv4))
{
    SCOPED_FD inside = -1;

    /* The namespace of an earlier stack may take a moment to go. */
    remove_link(LINK_INDEX);
    TRY(tproxy_claim_addresses(true));
    int result = tproxy_claim_addresses(false);
    bool ipv6 = result != -EAFNOSUPPORT;
    if (ipv6)
        TRY(result);
    if (outside < 0 || unshare(CLONE_NEWNET) < 0 ||
        (inside = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)) < 0)
        return fail_errno("cannot make a network namespace");
    TRY(loopback_up());
    TRY(make_pair(&inner, &outer, outside));
    TRY(set_up_end(outside, address_outer, ipv6));
    return set_up_end(inside, address, ipv6);
}

int veth_enter(void)
{
    SCOPED_FD outside = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

    return make_wire(outside, address_inner);
}

/* A frame that leaves the kernel's own care must have its checksums. */
int veth_open_frames(void)
{
    const struct sockaddr_ll link = {
        .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = LINK_INDEX};
    struct ethtool_value off = {.cmd = ETHTOOL_STXCSUM};
    struct ifreq checksums = {.ifr_name = VETH_OUTER, .ifr_data = (char *)&off};
    SCOPED_FD outside = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    SCOPED_FD control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    TRY(loopback_up());
    TRY(make_wire(outside, NULL));
    SCOPED_FD frames = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (frames < 0 || bind(frames, (const struct sockaddr *)&link, sizeof(link)) < 0 ||
        setsockopt(frames, SOL_SOCKET, SO_RCVBUF, &(int){FRAMES_KEPT}, sizeof(int)) < 0 ||
        ioctl(control, SIOCETHTOOL, &checksums) < 0 || setns(outside, CLONE_NEWNET) < 0)
        return fail_errno("cannot open the veth pair for a guest");
    return fd_take(&frames);
}

int veth_open_tap(void)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    SCOPED_FD tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    bool ipv6 = access("/proc/thread-self/net/if_inet6", F_OK) == 0;
    struct batch batch = {0};
    struct ifinfomsg *link = batch_begin(&batch, RTM_SETLINK, NLM_F_ACK, sizeof(*link));

    if (tap < 0 || ioctl(tap, TUNSETIFINDEX, &(int){LINK_INDEX}) < 0 ||
        ioctl(tap, TUNSETIFF, &request) < 0)
        return fail_errno("cannot make a tap device");
    struct end end = inner;
    end.mtu -= ETH_HLEN;
    describe_end(batch.last, link, &end);
    TRY(send_requests(&batch, "set up the tap device"));
    TRY(bring_up(LINK_INDEX, ipv6));
    TRY(address_inner(true));
    TRY(ipv6 ? address_inner(false) : 0);
    return fd_take(&tap);
}

void veth_leave_pod(void)
{
    remove_link(BLY_GATEWAY_LINK);
}

struct joining {
    struct end pods, gateways;
    int gateway_namespace;
    bool ipv6;
};

static int join_in_pod(void *context)
{
    const struct joining *joining = context;

    /* The namespace of an earlier gateway may take a moment to go. */
    veth_leave_pod();
    TRY(make_pair(&joining->pods, &joining->gateways, joining->gateway_namespace));
    return bring_up(BLY_GATEWAY_LINK, joining->ipv6);
}

int veth_join_pod(int pod_namespace, const uint8_t hardware[6], bool *ipv6)
{
    SCOPED_FD own = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    struct joining joining = {{"bailey0", 0, {2, 0, 0, 0, 0, 2}, BLY_GATEWAY_LINK, LINK_MTU},
                              outer,
                              own,
                              access("/proc/thread-self/net/if_inet6", F_OK) == 0};

    memcpy(joining.gateways.hardware, hardware, sizeof(joining.gateways.hardware));
    TRY(loopback_up());
    TRY(in_network(pod_namespace, join_in_pod, &joining));
    TRY(bring_up(LINK_INDEX, joining.ipv6));
    *ipv6 = false;
    for (int ipv4 = 1; ipv4 >= !joining.ipv6; ipv4--) {
        struct batch batch = {.ipv4 = ipv4};

        add_route(&batch, RT_TABLE_MAIN, ipv4 ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE);
        int result =
            send_requests(&batch, "route to the pod") ?: tproxy_claim_arrivals(ipv4, VETH_OUTER);
        /* IPv6 may be turned off for new namespaces. */
        if (ipv4)
            TRY(result);
        *ipv6 = !ipv4 && result == 0;
    }
    return 0;
}
