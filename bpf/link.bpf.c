// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
/*
 * Egress rules for a sandbox with a network stack of its own, whose frames no cgroup program sees.
 * This judges them where they arrive, at the far end of its veth.
 */
#include "egress.h"
#include "reject.h"

#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

char licence[] SEC("license") = "Dual MIT/GPL";

/* The filter in front of this one has written the cgroup's id here. See enforce/link_guard.c. */
BLY_INLINE const struct bly_binding *binding_of(const struct __sk_buff *skb)
{
    __u64 cgroup = (__u64)skb->cb[1] << 32 | skb->cb[0];
    const struct bly_binding *binding = bpf_map_lookup_elem(&bindings, &cgroup);

    return binding && (binding->flags & BLY_BIND_NET) ? binding : 0;
}

/* The receiver goes by the frame's type, so the header that is judged must be of that type. */
BLY_INLINE bool is_ip(struct __sk_buff *skb)
{
    __u8 first;

    if (skb->vlan_present || bpf_skb_load_bytes(skb, ETHERNET_SIZE, &first, 1) != 0)
        return false;
    return skb->protocol == bpf_htons(first >> 4 == 4 ? ETH_P_IP : ETH_P_IPV6);
}

BLY_INLINE bool may_arrive(struct __sk_buff *skb, struct bly_event *event)
{
    const struct bly_binding *binding = binding_of(skb);

    if (!binding)
        return false;
    if (event->to.protocol == BLY_UDP)
        event->operation = BLY_OP_SEND;
    else if (event->to.protocol == BLY_TCP && opens_connection(skb, ETHERNET_SIZE, &event->to))
        event->operation = BLY_OP_CONNECT;
    if (!bly_is_loopback(&event->to.address))
        return may_leave(binding, event, true);
    /* The loopback on this side is not the sandbox's own. */
    event->verdict = bly_deny(BLY_RULE_CONFINED);
    send_event(binding, event, sizeof(*event));
    return false;
}

SEC("tc")
int guard(struct __sk_buff *skb)
{
    struct bly_event event = {.operation = BLY_OP_PACKET};

    if (!is_ip(skb) || !read_destination(skb, ETHERNET_SIZE, &event.to))
        return TC_ACT_SHOT;
    if (may_arrive(skb, &event))
        return TC_ACT_OK;
    return make_answer(skb, &event.to) ? (int)bpf_redirect(skb->ifindex, 0) : TC_ACT_SHOT;
}
