/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Turns a refused frame into its answer, a TCP reset or a port unreachable, so that nothing waits.
 */
#pragma once

#include "packet.h"

#define MAC_SIZE 6
#define ETHERNET_SIZE 14
#define QUOTED_PAYLOAD 8
#define ANSWER_HOPS 64

enum {
    ICMP_UNREACHABLE = 3,
    ICMP_NO_PORT = 3,
    ICMP_ECHO = 8,
    ICMPV6_UNREACHABLE = 1,
    ICMPV6_NO_PORT = 4,
    ICMPV6_ECHO = 128,
    ICMPV6_ROUTER_SOLICITATION = 133,
    ICMPV6_NEIGHBOUR_ADVERTISEMENT = 136,
};

struct ipv4_header {
    __u8 version, service;
    __be16 length, id, fragment;
    __u8 hops, protocol;
    __u16 checksum;
    __be32 source, destination;
};

struct ipv6_header {
    __be32 version;
    __be16 length;
    __u8 protocol, hops;
    __be32 source[4], destination[4];
};

union ip_header {
    struct ipv4_header v4;
    struct ipv6_header v6;
};

struct tcp_header {
    __be16 source, destination;
    __be32 sequence, acknowledged;
    __u8 words, flags;
    __be16 window;
    __u16 checksum, urgent;
};

struct icmp_error {
    __u8 type, code;
    __u16 checksum;
    __u32 unused;
    __u8 quote[IPV6_SIZE + QUOTED_PAYLOAD];
};

BLY_INLINE __u32 sum_of(void *bytes, __u32 size, __u32 sum)
{
    return bpf_csum_diff(0, 0, bytes, size, sum);
}

BLY_INLINE __u16 checksum_of(__u32 sum)
{
    sum = (sum & 0xffff) + (sum >> 16);
    return ~(sum + (sum >> 16));
}

/* The header of the answer to `asked`. Returns the sum of its pseudo-header. */
BLY_INLINE __u32 turn_header(const union ip_header *asked, bool ipv4, __u8 protocol, __u16 size,
                             union ip_header *ip)
{
    __u32 rest = bpf_htonl(protocol + size);

    if (ipv4) {
        ip->v4 = (struct ipv4_header){.version = IPV4_PLAIN,
                                      .length = bpf_htons(IPV4_SIZE + size),
                                      .hops = ANSWER_HOPS,
                                      .protocol = protocol,
                                      .source = asked->v4.destination,
                                      .destination = asked->v4.source};
        ip->v4.checksum = checksum_of(sum_of(ip, IPV4_SIZE, 0));
        return sum_of((char *)ip + IPV4_SOURCE_AT, IPV4_SIZE - IPV4_SOURCE_AT, rest);
    }
    ip->v6 = (struct ipv6_header){.version = bpf_htonl(6 << 28),
                                  .length = bpf_htons(size),
                                  .protocol = protocol,
                                  .hops = ANSWER_HOPS};
    __builtin_memcpy(ip->v6.source, asked->v6.destination, sizeof(ip->v6.source));
    __builtin_memcpy(ip->v6.destination, asked->v6.source, sizeof(ip->v6.source));
    return sum_of((char *)ip + IPV6_SOURCE_AT, IPV6_SIZE - IPV6_SOURCE_AT, rest);
}

/* Changing the length also ends a frame's life as a GSO frame. */
BLY_INLINE bool rewrite(struct __sk_buff *skb, const union ip_header *ip, __u32 ip_size,
                        const void *payload, __u32 size)
{
    __u8 macs[2][MAC_SIZE];

    return bpf_skb_load_bytes(skb, 0, macs, sizeof(macs)) == 0 &&
           bpf_skb_change_tail(skb, ETHERNET_SIZE + ip_size + size, 0) == 0 &&
           bpf_skb_store_bytes(skb, 0, macs[1], MAC_SIZE, 0) == 0 &&
           bpf_skb_store_bytes(skb, MAC_SIZE, macs[0], MAC_SIZE, 0) == 0 &&
           bpf_skb_store_bytes(skb, ETHERNET_SIZE, ip, ip_size, 0) == 0 &&
           bpf_skb_store_bytes(skb, ETHERNET_SIZE + ip_size, payload, size, 0) == 0;
}

BLY_INLINE bool make_reset(struct __sk_buff *skb, const union ip_header *asked, bool ipv4)
{
    __u32 ip_size = ipv4 ? IPV4_SIZE : IPV6_SIZE, at = ETHERNET_SIZE + ip_size;
    struct tcp_header old;
    union ip_header ip;

    if (bpf_skb_load_bytes(skb, at, &old, sizeof(old)) != 0 || (old.flags & TCP_RST))
        return false;
    struct tcp_header reset = {.source = old.destination,
                               .destination = old.source,
                               .words = sizeof(reset) / 4 << 4,
                               .flags = TCP_RST};
    if (old.flags & TCP_ACK) {
        reset.sequence = old.acknowledged;
    } else {
        reset.acknowledged = bpf_htonl(bpf_ntohl(old.sequence) + 1);
        reset.flags |= TCP_ACK;
    }
    __u32 pseudo = turn_header(asked, ipv4, BLY_TCP, sizeof(reset), &ip);

    /* The sender may have left the checksum to the device, and only the kernel knows if it did. */
    at += __builtin_offsetof(struct tcp_header, checksum);
    return rewrite(skb, &ip, ip_size, &reset, sizeof(reset)) &&
           bpf_l4_csum_replace(skb, at, 0, pseudo, BPF_F_PSEUDO_HDR) == 0 &&
           bpf_l4_csum_replace(skb, at, 0, sum_of(&reset, sizeof(reset), 0), 0) == 0;
}

BLY_INLINE bool make_unreachable(struct __sk_buff *skb, const union ip_header *asked, bool ipv4)
{
    __u32 ip_size = ipv4 ? IPV4_SIZE : IPV6_SIZE;
    __u32 size = __builtin_offsetof(struct icmp_error, quote) + ip_size + QUOTED_PAYLOAD;
    __u8 protocol = ipv4 ? PROTOCOL_ICMP : PROTOCOL_ICMPV6;
    struct icmp_error error = {.type = ipv4 ? ICMP_UNREACHABLE : ICMPV6_UNREACHABLE,
                               .code = ipv4 ? ICMP_NO_PORT : ICMPV6_NO_PORT};
    union ip_header ip;

    if (bpf_skb_load_bytes(skb, ETHERNET_SIZE, error.quote, ip_size + QUOTED_PAYLOAD) != 0)
        return false;
    /* An error is never answered with an error. */
    if ((ipv4 ? asked->v4.protocol : asked->v6.protocol) == protocol &&
        error.quote[ip_size] != (ipv4 ? ICMP_ECHO : ICMPV6_ECHO))
        return false;
    __u32 pseudo = turn_header(asked, ipv4, protocol, size, &ip);
    error.checksum = checksum_of(sum_of(&error, size, ipv4 ? 0 : pseudo));
    return rewrite(skb, &ip, ip_size, &error, size);
}

BLY_INLINE bool make_answer_in(struct __sk_buff *skb, __u8 protocol, bool ipv4)
{
    union ip_header asked;

    if (bpf_skb_load_bytes(skb, ETHERNET_SIZE, &asked, ipv4 ? IPV4_SIZE : IPV6_SIZE) != 0)
        return false;
    return protocol == BLY_TCP ? make_reset(skb, &asked, ipv4)
                               : make_unreachable(skb, &asked, ipv4);
}

/* False if the frame deserves no answer, or cannot be given one. */
BLY_INLINE bool make_answer(struct __sk_buff *skb, const struct bly_destination *to)
{
    /* Nothing may be sent from a multicast or broadcast address. */
    if (bly_is_ipv4(&to->address))
        return to->protocol != NO_PROTOCOL && to->protocol != PROTOCOL_FRAGMENT &&
               to->address.byte[12] < 224 && make_answer_in(skb, to->protocol, true);
    return to->address.byte[0] != 0xff && make_answer_in(skb, to->protocol, false);
}
