/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What the guards of links share: whose frame it is, what it tries, and how it is refused. */
#pragma once

#include "reject.h"
#include "report.h"

#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

/* The filter in front of this one has written the cgroup's id here. See enforce/tc.h. */
BLY_INLINE const struct bly_binding *stamped_binding(const struct __sk_buff *skb, __u32 flag)
{
    __u64 cgroup = (__u64)skb->cb[1] << 32 | skb->cb[0];
    const struct bly_binding *binding = bpf_map_lookup_elem(&bindings, &cgroup);

    return binding && (binding->flags & flag) ? binding : 0;
}

/* The receiver goes by the frame's type, so the header that is judged must be of that type. */
BLY_INLINE bool is_ip(struct __sk_buff *skb)
{
    __u8 first;

    if (skb->vlan_present || bpf_skb_load_bytes(skb, ETHERNET_SIZE, &first, 1) != 0)
        return false;
    return skb->protocol == bpf_htons(first >> 4 == 4 ? ETH_P_IP : ETH_P_IPV6);
}

BLY_INLINE bool read_frame(struct __sk_buff *skb, struct bly_event *event)
{
    if (!is_ip(skb) || !read_destination(skb, ETHERNET_SIZE, &event->to))
        return false;
    event->operation = event->to.protocol == BLY_UDP ? BLY_OP_SEND : BLY_OP_PACKET;
    if (event->to.protocol == BLY_TCP && opens_connection(skb, ETHERNET_SIZE, &event->to))
        event->operation = BLY_OP_CONNECT;
    return true;
}

BLY_INLINE int refuse_frame(struct __sk_buff *skb, const struct bly_destination *to, __u64 back)
{
    return make_answer(skb, to) ? (int)bpf_redirect(skb->ifindex, back) : TC_ACT_SHOT;
}
