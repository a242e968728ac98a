#include "enforce/tproxy.h"

#include <netinet/in.h>

#include <linux/fib_rules.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "enforce/netlink.h"
#include "netrules/endpoint.h"
#include "synthetic.h"

#define TABLE "bailey"
#define CHAIN "steer"
#define MANGLE_PRIORITY (-150)
#define ARRIVALS_TABLE 100

/* The sandbox cannot bind a port this low, so no server of its own collides with ours. */
#define GATEWAY_PORT 1

/* With AI_ADDRCONFIG, getaddrinfo() takes a family to be absent if it has only 127.0.0.1 or ::1. */
static void add_address(struct batch *batch)
{
    union bly_address address = batch->ipv4 ? bly_from_ipv4(htonl(INADDR_LOOPBACK + 1))
                                            : bly_synthetic(BLY_SYNTHETIC_GATEWAY, false);
    struct blob bytes = address_bytes(&address);
    struct ifaddrmsg *message =
        batch_begin(batch, RTM_NEWADDR, NLM_F_CREATE | NLM_F_ACK, sizeof(*message));

    *message = (struct ifaddrmsg){.ifa_family = batch->ipv4 ? AF_INET : AF_INET6,
                                  .ifa_prefixlen = bytes.size * 8,
                                  .ifa_flags = IFA_F_NODAD,
                                  .ifa_scope = RT_SCOPE_HOST,
                                  .ifa_index = LOOPBACK_INDEX};
    mnl_attr_put(batch->last, IFA_LOCAL, bytes.size, bytes.data);
}

/* Every address is local, and is reached from loopback, so replies skip the TPROXY rule. */
static void add_route(struct batch *batch, uint8_t table)
{
    union bly_address source = address_loopback(batch->ipv4);
    struct blob bytes = address_bytes(&source);
    struct rtmsg *message =
        batch_begin(batch, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_ACK, sizeof(*message));

    *message = (struct rtmsg){.rtm_family = batch->ipv4 ? AF_INET : AF_INET6,
                              .rtm_table = table,
                              .rtm_protocol = RTPROT_STATIC,
                              .rtm_scope = RT_SCOPE_HOST,
                              .rtm_type = RTN_LOCAL};
    mnl_attr_put_u32(batch->last, RTA_OIF, LOOPBACK_INDEX);
    mnl_attr_put(batch->last, RTA_PREFSRC, bytes.size, bytes.data);
}

static struct nlmsghdr *begin_nft(struct batch *batch, uint16_t type)
{
    struct nfgenmsg *message = batch_begin(batch, NFNL_SUBSYS_NFTABLES << 8 | type,
                                           NLM_F_CREATE | NLM_F_ACK, sizeof(*message));

    message->nfgen_family = batch->ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6;
    return batch->last;
}

static void mark_batch(struct batch *batch, uint16_t type)
{
    struct nfgenmsg *message = batch_begin(batch, type, 0, sizeof(*message));

    message->res_id = htons(NFNL_SUBSYS_NFTABLES);
}

struct expression {
    const char *name;
    struct {
        uint16_t type; /* 0 ends the list */
        uint32_t value;
    } numbers[5];
    uint16_t data_type;
    struct blob data;
};

static void put_expression(struct nlmsghdr *message, const struct expression *expression)
{
    struct nlattr *element = mnl_attr_nest_start(message, NFTA_LIST_ELEM);

    mnl_attr_put_strz(message, NFTA_EXPR_NAME, expression->name);
    struct nlattr *body = mnl_attr_nest_start(message, NFTA_EXPR_DATA);
    for (size_t i = 0; expression->numbers[i].type; i++)
        mnl_attr_put_u32(message, expression->numbers[i].type, htonl(expression->numbers[i].value));
    if (expression->data_type) {
        struct nlattr *data = mnl_attr_nest_start(message, expression->data_type);

        mnl_attr_put(message, NFTA_DATA_VALUE, expression->data.size, expression->data.data);
        mnl_attr_nest_end(message, data);
    }
    mnl_attr_nest_end(message, body);
    mnl_attr_nest_end(message, element);
}

/* In nft's words: ip daddr != 127.0.0.0/8 tproxy to 198.18.0.1:1 */
static void add_rule(struct batch *batch)
{
    const union bly_address loopback = address_loopback(batch->ipv4);
    const union bly_address gateway = bly_synthetic(BLY_SYNTHETIC_GATEWAY, batch->ipv4);
    const struct blob own = {address_bytes(&loopback).data, batch->ipv4 ? 1 : 16};
    const uint16_t port = htons(GATEWAY_PORT);
    const struct expression expressions[] = {
        {.name = "payload",
         .numbers = {{NFTA_PAYLOAD_DREG, NFT_REG_1},
                     {NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER},
                     {NFTA_PAYLOAD_OFFSET, batch->ipv4 ? 16 : 24},
                     {NFTA_PAYLOAD_LEN, own.size}}},
        {"cmp", {{NFTA_CMP_SREG, NFT_REG_1}, {NFTA_CMP_OP, NFT_CMP_NEQ}}, NFTA_CMP_DATA, own},
        {"immediate",
         {{NFTA_IMMEDIATE_DREG, NFT_REG_1}},
         NFTA_IMMEDIATE_DATA,
         address_bytes(&gateway)},
        {"immediate",
         {{NFTA_IMMEDIATE_DREG, NFT_REG_2}},
         NFTA_IMMEDIATE_DATA,
         {(const char *)&port, sizeof(port)}},
        {.name = "tproxy",
         .numbers = {{NFTA_TPROXY_FAMILY, batch->ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6},
                     {NFTA_TPROXY_REG_ADDR, NFT_REG_1},
                     {NFTA_TPROXY_REG_PORT, NFT_REG_2}}},
    };
    struct nlmsghdr *message = begin_nft(batch, NFT_MSG_NEWRULE);

    mnl_attr_put_strz(message, NFTA_RULE_TABLE, TABLE);
    mnl_attr_put_strz(message, NFTA_RULE_CHAIN, CHAIN);
    struct nlattr *list = mnl_attr_nest_start(message, NFTA_RULE_EXPRESSIONS);
    ARRAY_EACH (expression, expressions)
        put_expression(message, expression);
    mnl_attr_nest_end(message, list);
}

static int redirect(bool ipv4)
{
    struct batch batch = {.ipv4 = ipv4};

    mark_batch(&batch, NFNL_MSG_BATCH_BEGIN);
    mnl_attr_put_strz(begin_nft(&batch, NFT_MSG_NEWTABLE), NFTA_TABLE_NAME, TABLE);
    struct nlmsghdr *chain = begin_nft(&batch, NFT_MSG_NEWCHAIN);
    mnl_attr_put_strz(chain, NFTA_CHAIN_TABLE, TABLE);
    mnl_attr_put_strz(chain, NFTA_CHAIN_NAME, CHAIN);
    mnl_attr_put_strz(chain, NFTA_CHAIN_TYPE, "filter");
    struct nlattr *hook = mnl_attr_nest_start(chain, NFTA_CHAIN_HOOK);
    mnl_attr_put_u32(chain, NFTA_HOOK_HOOKNUM, htonl(NF_INET_PRE_ROUTING));
    mnl_attr_put_u32(chain, NFTA_HOOK_PRIORITY, htonl(MANGLE_PRIORITY));
    mnl_attr_nest_end(chain, hook);
    add_rule(&batch);
    mark_batch(&batch, NFNL_MSG_BATCH_END);

    errno = -batch_send(&batch, NETLINK_NETFILTER);
    return errno ? fail_errno("cannot redirect its traffic, which needs the kernel's nf_tables "
                              "and nft_tproxy")
                 : 0;
}

static int turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static int open_listener(bool ipv4, int type)
{
    union bly_address address = bly_synthetic(BLY_SYNTHETIC_GATEWAY, ipv4);
    union endpoint local = endpoint_of(&address, GATEWAY_PORT);
    SCOPED_FD fd = socket(local.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int level = ipv4 ? SOL_IP : SOL_IPV6;

    if (fd < 0 || turn_on(fd, level, ipv4 ? IP_TRANSPARENT : IPV6_TRANSPARENT) < 0 ||
        (type == SOCK_STREAM
             ? turn_on(fd, IPPROTO_TCP, TCP_NODELAY)
             : turn_on(fd, level, ipv4 ? IP_RECVORIGDSTADDR : IPV6_RECVORIGDSTADDR)) < 0 ||
        bind(fd, &local.any, sizeof(local)) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return fail_errno("cannot listen inside it");
    return fd_take(&fd);
}

int tproxy_claim_addresses(bool ipv4)
{
    struct batch batch = {.ipv4 = ipv4};

    add_address(&batch);
    add_route(&batch, RT_TABLE_LOCAL);
    errno = -batch_send(&batch, NETLINK_ROUTE);
    if ((errno == EACCES || errno == EOPNOTSUPP) && !ipv4)
        return fail(EAFNOSUPPORT, "IPv6 is turned off");
    return errno && errno != EEXIST ? fail_errno("cannot add its route") : 0;
}

int tproxy_claim_arrivals(bool ipv4, const char *link)
{
    struct batch batch = {.ipv4 = ipv4};
    struct fib_rule_hdr *rule =
        batch_begin(&batch, RTM_NEWRULE, NLM_F_CREATE | NLM_F_ACK, sizeof(*rule));

    *rule = (struct fib_rule_hdr){
        .family = ipv4 ? AF_INET : AF_INET6, .table = ARRIVALS_TABLE, .action = FR_ACT_TO_TBL};
    mnl_attr_put_strz(batch.last, FRA_IIFNAME, link);
    add_route(&batch, ARRIVALS_TABLE);
    errno = -batch_send(&batch, NETLINK_ROUTE);
    return errno ? fail_errno("cannot route what arrives at the gateway") : 0;
}

int tproxy_open(bool ipv4, int sockets[TPROXY_SOCKETS])
{
    SCOPED_FD probe = socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (probe < 0)
        return fail_errno("cannot make a socket inside it");
    TRY(tproxy_claim_addresses(ipv4));
    return tproxy_listen(ipv4, sockets);
}

int tproxy_listen(bool ipv4, int sockets[TPROXY_SOCKETS])
{
    SCOPED_FD raw = socket(ipv4 ? AF_INET : AF_INET6, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);

    if (raw < 0)
        return fail_errno("cannot make a socket inside it");
    SCOPED_FD tcp = open_listener(ipv4, SOCK_STREAM);
    TRY(tcp);
    SCOPED_FD udp = open_listener(ipv4, SOCK_DGRAM);
    TRY(udp);
    TRY(redirect(ipv4));
    sockets[TPROXY_TCP] = fd_take(&tcp);
    sockets[TPROXY_UDP] = fd_take(&udp);
    sockets[TPROXY_RAW] = fd_take(&raw);
    return 0;
}

int tproxy_enter(int network_namespace)
{
    if (setns(network_namespace, CLONE_NEWNET) == 0)
        return 0;
    SCOPED_FD owner = ioctl(network_namespace, NS_GET_USERNS);
    if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 || setns(network_namespace, CLONE_NEWNET) < 0)
        return fail_errno("cannot enter its network namespace");
    return 0;
}
