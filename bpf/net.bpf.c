// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
/*
 * Egress rules, attached to each bound cgroup. The packet program is the boundary. The connect
 * and sendmsg programs give the same verdict earlier, so that a denial is an error and no wait.
 */
#include "egress.h"

#define PASS 1
#define REFUSE 0

char licence[] SEC("license") = "Dual MIT/GPL";

BLY_INLINE int judge(struct __sk_buff *skb, struct bly_event *event, bool of_packet)
{
    __u32 level;

    if (bly_is_loopback(&event->to.address))
        return PASS;
    const struct bly_binding *binding = find_binding(skb, of_packet, BLY_BIND_NET, &level);
    return binding && may_leave(binding, event, of_packet) ? PASS : REFUSE;
}

BLY_INLINE int judge_call(struct bpf_sock_addr *call, enum bly_operation operation, bool ipv6)
{
    struct bly_event event = {.operation = operation};

    read_call(call, ipv6, &event.to);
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

SEC("cgroup_skb/egress")
int egress(struct __sk_buff *skb)
{
    struct bly_event event = {.operation = BLY_OP_PACKET};

    return read_destination(skb, 0, &event.to) ? judge(skb, &event, true) : REFUSE;
}
