// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
/*
 * Egress rules, attached to each bound cgroup. The packet program is the boundary. The connect
 * and sendmsg programs give the same verdict earlier, so that a denial is an error and no wait.
 */
#include "report.h"
#include "synthetic.h"

#include <bpf/bpf_endian.h>

#define PASS 1
#define REFUSE 0

char licence[] SEC("license") = "Dual MIT/GPL";

BLY_INLINE int judge(struct __sk_buff *skb, struct bly_event *event, bool of_packet)
{
    __u32 level;

    if (bly_is_loopback(&event->to.address))
        return PASS;
    const struct bly_binding *binding = find_binding(skb, of_packet, BLY_BIND_NET, &level);
    if (!binding)
        return REFUSE;
    if (binding->flags & BLY_BIND_STEERED &&
        bly_synthetic_place(&event->to.address) < BLY_SYNTHETIC_COUNT)
        return PASS;

    struct bly_table table = {binding->layout};
    event->verdict = bly_decide_net(&table, &event->to);
    /* The gateway judges it again, and reports it. */
    if (!event->verdict.allowed && (binding->flags & BLY_BIND_AUDITS) &&
        (binding->flags & BLY_BIND_STEERED) && event->verdict.rule != BLY_RULE_METADATA &&
        (event->to.protocol == BLY_TCP || event->to.protocol == BLY_UDP))
        return PASS;
    if (!event->verdict.allowed ||
        (event->operation == BLY_OP_CONNECT && is_reported(binding, event->verdict))) {
        /* A packet may be sent from an interrupt, when the current task is unrelated. */
        if (!of_packet)
            name_task(event);
        send_event(binding, event, sizeof(*event));
    }
    return event->verdict.allowed ? PASS : REFUSE;
}

BLY_INLINE int judge_call(struct bpf_sock_addr *call, enum bly_operation operation, bool ipv6)
{
    struct bly_event event = {.operation = operation};

    if (ipv6) {
        event.to.address.word[0] = call->user_ip6[0];
        event.to.address.word[1] = call->user_ip6[1];
        event.to.address.word[2] = call->user_ip6[2];
        event.to.address.word[3] = call->user_ip6[3];
    } else {
        event.to.address = bly_from_ipv4(call->user_ip4);
    }
    event.to.port = bpf_ntohs(call->user_port);
    event.to.protocol = call->protocol;
    return judge(0, &event, false);
}

SEC("cgroup/connect4")
int connect4(struct bpf_sock_addr *call)
{
    return judge_call(call, BLY_OP_CONNECT, false);
}

SEC("cgroup/connect6")
int connect6(struct bpf_sock_addr *call)
{
    return judge_call(call, BLY_OP_CONNECT, true);
}

SEC("cgroup/sendmsg4")
int sendmsg4(struct bpf_sock_addr *call)
{
    return judge_call(call, BLY_OP_SEND, false);
}

SEC("cgroup/sendmsg6")
int sendmsg6(struct bpf_sock_addr *call)
{
    return judge_call(call, BLY_OP_SEND, true);
}

enum {
    IPV4_PLAIN = 0x45, /* version 4, and no options */
    IPV4_FRAGMENT_AT = 6,
    IPV4_PROTOCOL_AT = 9,
    IPV4_DESTINATION_AT = 16,
    IPV4_SIZE = 20,
    IPV6_NEXT_AT = 6,
    IPV6_DESTINATION_AT = 24,
    IPV6_SIZE = 40,
    PORT_AT = 2,
    NO_PROTOCOL = 255,
};

/*
 * Options and extension headers can route a packet on to an address that the header does not
 * show, and a later fragment has no port. Those get a protocol that no rule allows.
 */
BLY_INLINE bool read_destination(struct __sk_buff *skb, struct bly_destination *to)
{
    __u8 start[IPV4_PROTOCOL_AT + 1];
    __u32 ipv4, payload = IPV6_SIZE;
    __u16 port;

    if (bpf_skb_load_bytes(skb, 0, start, sizeof(start)) != 0)
        return false;
    if (start[0] >> 4 == 4) {
        bool later_fragment = (start[IPV4_FRAGMENT_AT] & 0x1f) | start[IPV4_FRAGMENT_AT + 1];

        if (bpf_skb_load_bytes(skb, IPV4_DESTINATION_AT, &ipv4, sizeof(ipv4)) != 0)
            return false;
        to->address = bly_from_ipv4(ipv4);
        to->protocol = start[IPV4_PROTOCOL_AT];
        if (start[0] != IPV4_PLAIN || later_fragment)
            to->protocol = NO_PROTOCOL;
        payload = IPV4_SIZE;
    } else {
        if (start[0] >> 4 != 6 ||
            bpf_skb_load_bytes(skb, IPV6_DESTINATION_AT, &to->address, sizeof(to->address)) != 0)
            return false;
        /* IPv4's rules are for IPv4 packets. */
        to->protocol = bly_is_ipv4(&to->address) ? NO_PROTOCOL : start[IPV6_NEXT_AT];
    }
    if (to->protocol != BLY_TCP && to->protocol != BLY_UDP)
        return true;
    if (bpf_skb_load_bytes(skb, payload + PORT_AT, &port, sizeof(port)) != 0)
        return false;
    to->port = bpf_ntohs(port);
    return true;
}

SEC("cgroup_skb/egress")
int egress(struct __sk_buff *skb)
{
    struct bly_event event = {.operation = BLY_OP_PACKET};

    return read_destination(skb, &event.to) ? judge(skb, &event, true) : REFUSE;
}
