// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
/*
 * Programs on links, for frames that no cgroup program sees: those of a sandbox with a network
 * stack of its own, and without BPF-LSM, those that a container writes with a packet socket.
 */
#include "egress.h"
#include "frame.h"
#include "raw.h"

char licence[] SEC("license") = "Dual MIT/GPL";

BLY_INLINE bool may_arrive(struct __sk_buff *skb, struct bly_event *event)
{
    const struct bly_binding *binding = stamped_binding(skb, BLY_BIND_NET);

    if (!binding)
        return false;
    if (!bly_is_loopback(&event->to.address))
        return may_leave(binding, event, true);
    /* The loopback on this side is not the sandbox's own. */
    event->verdict = bly_deny(BLY_RULE_CONFINED);
    send_event(binding, event, sizeof(*event));
    return false;
}

/* Judges a sandbox's frames where they arrive, at the far end of its veth. */
SEC("tc")
int guard(struct __sk_buff *skb)
{
    struct bly_event event = {0};

    if (!read_frame(skb, &event))
        return TC_ACT_SHOT;
    return may_arrive(skb, &event) ? TC_ACT_OK : refuse_frame(skb, &event.to, 0);
}

/* A frame keeps its socket across a veth, even one that went round the queues on the near side. */
BLY_INLINE bool refuse_raw_frame(struct __sk_buff *skb)
{
    const struct bpf_sock *socket = skb->sk;
    __u32 level;

    if (!socket || !writes_frames(socket->family))
        return false;
    const struct bly_binding *binding = find_binding(skb, true, BLY_BIND_CONTAINER, &level);
    if (!binding)
        return false;
    struct bly_event event = raw_socket_event();
    send_event(binding, &event, sizeof(event));
    return true;
}

SEC("tc")
int seal_veth(struct __sk_buff *skb)
{
    return refuse_raw_frame(skb) ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}

/*
 * A frame written to loopback could be forwarded, or forge a caller to be answered. Loopback
 * forgets the socket, so what may pass is marked on its way out, in a field that no socket can set.
 */
#define LOOPBACK_MARK 0xba11

SEC("tc")
int mark_loopback(struct __sk_buff *skb)
{
    if (refuse_raw_frame(skb))
        return TC_ACT_SHOT;
    skb->tc_index = LOOPBACK_MARK;
    return TC_ACT_UNSPEC;
}

SEC("tc")
int seal_loopback(struct __sk_buff *skb)
{
    return skb->tc_index == LOOPBACK_MARK ? TC_ACT_UNSPEC : TC_ACT_SHOT;
}
