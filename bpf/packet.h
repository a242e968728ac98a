/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Where a packet, or a call that would send one, is going. */
#pragma once

#include "match_net.h"

#include <bpf/bpf_endian.h>

enum {
    IPV4_PLAIN = 0x45, /* version 4, and no options */
    IPV4_FRAGMENT_AT = 6,
    IPV4_PROTOCOL_AT = 9,
    IPV4_SOURCE_AT = 12,
    IPV4_DESTINATION_AT = 16,
    IPV4_SIZE = 20,
    IPV6_NEXT_AT = 6,
    IPV6_SOURCE_AT = 8,
    IPV6_DESTINATION_AT = 24,
    IPV6_SIZE = 40,
    PORT_AT = 2,
    TCP_FLAGS_AT = 13,
};

enum {
    PROTOCOL_HOP_OPTIONS = 0,
    PROTOCOL_ICMP = 1,
    PROTOCOL_ROUTING = 43,
    PROTOCOL_FRAGMENT = 44,
    PROTOCOL_ICMPV6 = 58,
    PROTOCOL_OPTIONS = 60,
    NO_PROTOCOL = 255,
};

enum {
    TCP_SYN = 0x02,
    TCP_RST = 0x04,
    TCP_ACK = 0x10,
};

BLY_INLINE __u32 header_size(const struct bly_destination *to)
{
    return bly_is_ipv4(&to->address) ? IPV4_SIZE : IPV6_SIZE;
}

/*
 * Options and extension headers can route a packet on to an address that the header does not
 * show, and a later fragment has no port. Those get a protocol that no rule allows.
 * The IP header is at `at`.
 */
BLY_INLINE bool read_destination(struct __sk_buff *skb, __u32 at, struct bly_destination *to)
{
    __u8 start[IPV4_PROTOCOL_AT + 1];
    __u32 ipv4, payload = IPV6_SIZE;
    __u16 port;

    if (bpf_skb_load_bytes(skb, at, start, sizeof(start)) != 0)
        return false;
    if (start[0] >> 4 == 4) {
        bool later_fragment = (start[IPV4_FRAGMENT_AT] & 0x1f) | start[IPV4_FRAGMENT_AT + 1];

        if (bpf_skb_load_bytes(skb, at + IPV4_DESTINATION_AT, &ipv4, sizeof(ipv4)) != 0)
            return false;
        to->address = bly_from_ipv4(ipv4);
        to->protocol = start[IPV4_PROTOCOL_AT];
        if (later_fragment)
            to->protocol = PROTOCOL_FRAGMENT;
        if (start[0] != IPV4_PLAIN)
            to->protocol = NO_PROTOCOL;
        payload = IPV4_SIZE;
    } else {
        if (start[0] >> 4 != 6 || bpf_skb_load_bytes(skb, at + IPV6_DESTINATION_AT, &to->address,
                                                     sizeof(to->address)) != 0)
            return false;
        /* IPv4's rules are for IPv4 packets. */
        to->protocol = bly_is_ipv4(&to->address) ? NO_PROTOCOL : start[IPV6_NEXT_AT];
    }
    if (to->protocol != BLY_TCP && to->protocol != BLY_UDP)
        return true;
    if (bpf_skb_load_bytes(skb, at + payload + PORT_AT, &port, sizeof(port)) != 0)
        return false;
    to->port = bpf_ntohs(port);
    return true;
}

/* The other end of a packet that read_destination() has read. */
BLY_INLINE bool read_source(struct __sk_buff *skb, __u32 at, const struct bly_destination *to,
                            struct bly_destination *from)
{
    __u16 port = 0;

    from->address = bly_from_ipv4(0);
    if (bly_is_ipv4(&to->address)
            ? bpf_skb_load_bytes(skb, at + IPV4_SOURCE_AT, &from->address.word[3], sizeof(__u32))
            : bpf_skb_load_bytes(skb, at + IPV6_SOURCE_AT, &from->address, sizeof(from->address)))
        return false;
    if (to->port && bpf_skb_load_bytes(skb, at + header_size(to), &port, sizeof(port)) != 0)
        return false;
    from->port = bpf_ntohs(port);
    from->protocol = to->protocol;
    return true;
}

/* Whether a TCP segment that read_destination() has read asks for a new connection. */
BLY_INLINE bool opens_connection(struct __sk_buff *skb, __u32 at, const struct bly_destination *to)
{
    __u8 flags;

    return bpf_skb_load_bytes(skb, at + header_size(to) + TCP_FLAGS_AT, &flags, 1) != 0 ||
           (flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

BLY_INLINE void read_call(struct bpf_sock_addr *call, bool ipv6, struct bly_destination *to)
{
    if (ipv6) {
        to->address.word[0] = call->user_ip6[0];
        to->address.word[1] = call->user_ip6[1];
        to->address.word[2] = call->user_ip6[2];
        to->address.word[3] = call->user_ip6[3];
    } else {
        to->address = bly_from_ipv4(call->user_ip4);
    }
    to->port = bpf_ntohs(call->user_port);
    to->protocol = call->protocol;
}
