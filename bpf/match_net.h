/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The address matcher, and the metadata block that comes before any policy. */
#pragma once

#include "lookup.h"

#define BLY_TCP 6
#define BLY_UDP 17
#define BLY_PREFIXES_MAX 129

/* In network order. An IPv4 address is held as ::ffff:a.b.c.d. */
union bly_address {
    __u64 half[2];
    __u32 word[4];
    __u8 byte[16];
};

struct bly_destination {
    union bly_address address;
    __u16 port; /* in host order */
    __u8 protocol;
    __u8 unused[5];
};

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BLY_BE32(value) __builtin_bswap32(value)
#define BLY_BE64(value) __builtin_bswap64(value)
#else
#define BLY_BE32(value) (value)
#define BLY_BE64(value) (value)
#endif

#define BLY_IPV4(a, b, c, d) ((__u32)(a) << 24 | (b) << 16 | (c) << 8 | (d))

BLY_INLINE union bly_address bly_from_ipv4(__u32 network_order)
{
    return (union bly_address){.word = {0, 0, BLY_BE32(0xffff), network_order}};
}

BLY_INLINE bool bly_is_ipv4(const union bly_address *address)
{
    return address->half[0] == 0 && address->word[2] == BLY_BE32(0xffff);
}

BLY_INLINE bool bly_is_loopback(const union bly_address *address)
{
    /* Connecting to the unspecified address reaches loopback too. */
    if (bly_is_ipv4(address))
        return address->byte[12] == 127 || address->word[3] == 0;
    return address->half[0] == 0 && BLY_BE64(address->half[1]) <= 1;
}

BLY_INLINE bool bly_is_link_local(const union bly_address *address)
{
    if (bly_is_ipv4(address))
        return address->byte[12] == 169 && address->byte[13] == 254;
    return address->byte[0] == 0xfe && (address->byte[1] & 0xc0) == 0x80;
}

BLY_FUNCTION int bly_is_metadata_ipv4(__u32 address)
{
    switch (address) {
    case BLY_IPV4(169, 254, 169, 254):
    case BLY_IPV4(169, 254, 169, 252):
    case BLY_IPV4(169, 254, 170, 2):
    case BLY_IPV4(169, 254, 170, 23):
    case BLY_IPV4(169, 254, 42, 42):
    case BLY_IPV4(169, 254, 0, 23):
    case BLY_IPV4(168, 63, 129, 16):
    case BLY_IPV4(100, 100, 100, 200):
    case BLY_IPV4(192, 0, 0, 192):
        return 1;
    default:
        return 0;
    }
}

/* A site's own NAT64 prefix may be 48, 56, 64 or 96 bits long, and each skips bits 64 to 71. */
BLY_INLINE bool bly_is_metadata_local_nat64(__u64 high, __u64 low)
{
    return bly_is_metadata_ipv4((__u32)(high << 16 | (low >> 40 & 0xffff))) ||
           bly_is_metadata_ipv4((__u32)(high << 24 | (low >> 32 & 0xffffff))) ||
           bly_is_metadata_ipv4((__u32)(low >> 24)) || bly_is_metadata_ipv4((__u32)low);
}

BLY_FUNCTION int bly_is_metadata(const union bly_address *address)
{
    if (!address)
        return 1;
    __u64 high = BLY_BE64(address->half[0]), low = BLY_BE64(address->half[1]);

    /* Mapped, compatible and translated forms, and the well-known NAT64 prefix. */
    if (high == 0 || high == 0x0064ff9b00000000ULL)
        return bly_is_metadata_ipv4((__u32)low);
    if (high >> 16 == 0x0064ff9b0001ULL)
        return bly_is_metadata_local_nat64(high, low);
    if (high >> 48 == 0x2002) /* 6to4 */
        return bly_is_metadata_ipv4((__u32)(high >> 16));
    if (high >> 32 == 0x20010000) /* Teredo */
        return bly_is_metadata_ipv4((__u32)high) || bly_is_metadata_ipv4(~(__u32)low);

    switch (high) {
    case 0xfd000ec200000000ULL:
        return low == 0x254 || low == 0x23;
    case 0xfd2000ce00000000ULL:
        return low == 0x254;
    case 0xfd00004200000000ULL:
        return low == 0x42;
    case 0xfd00a9fea9fe0000ULL:
        return low == 1;
    case 0xfd0000c100000000ULL:
    case 0xfe80000000000000ULL:
        return low == 0xa9fea9fe;
    default:
        return 0;
    }
}

BLY_INLINE __u64 bly_top_bits(__u32 count)
{
    if (count == 0)
        return 0;
    return count >= 64 ? ~0ULL : BLY_BE64(~0ULL << (64 - count));
}

BLY_INLINE union bly_address bly_network(const union bly_address *address, __u32 prefix)
{
    return (union bly_address){
        .half = {address->half[0] & bly_top_bits(prefix),
                 address->half[1] & bly_top_bits(prefix > 64 ? prefix - 64 : 0)}};
}

/* Port 0 stands for every port. */
BLY_INLINE __u32 bly_net_scope(__u32 prefix, __u8 protocol, __u16 port)
{
    return BLY_SCOPE_NET | (__u32)(protocol == BLY_UDP) << 24 | prefix << 16 | port;
}

/* The value of an address entry holds a deny rule above an allow rule. */
#define BLY_DENY_SHIFT 16

struct bly_net_match {
    __u16 allow;
    __u16 deny;
    __u16 exact; /* an allow rule for this very address */
};

BLY_INLINE void bly_net_note(struct bly_net_match *match, __u32 value, __u32 prefix)
{
    if (value == BLY_BROKEN)
        value = (__u32)BLY_RULE_DEFAULT << BLY_DENY_SHIFT;
    if (value >> BLY_DENY_SHIFT)
        match->deny = value >> BLY_DENY_SHIFT;
    if ((__u16)value)
        match->allow = value;
    if ((__u16)value && prefix == 128)
        match->exact = value;
}

/* Looks the destination up under the table's `index`th prefix length. */
BLY_FUNCTION int bly_net_try(const struct bly_table *table, const struct bly_destination *to,
                             __u32 index, struct bly_net_match *match)
{
    if (!table || !to || !match)
        return 0;
    const union bly_cell *cell = bly_cell(table, table->layout.prefixes + index / 32);
    if (!cell) {
        match->deny = BLY_RULE_DEFAULT;
        return 0;
    }
    __u32 prefix = cell->prefixes[index % 32];
    union bly_address network = bly_network(&to->address, prefix);
    for (int any = 0; any < 2; any++) {
        __u32 scope = bly_net_scope(prefix, to->protocol, any ? 0 : to->port);

        bly_net_note(match, bly_lookup(table, network.half[0], network.half[1], scope), prefix);
    }
    return 0;
}

/* The verdict on traffic that leaves the sandbox. Its own loopback is the caller's concern. */
BLY_INLINE struct bly_verdict bly_decide_net(const struct bly_table *table,
                                             const struct bly_destination *to)
{
    struct bly_net_match match = {0};

    if (bly_is_metadata(&to->address))
        return bly_deny(BLY_RULE_METADATA);
    if (to->protocol != BLY_TCP && to->protocol != BLY_UDP)
        return bly_deny(BLY_RULE_DEFAULT);

    /* Each family has its own lengths, so ::/0 does not cover IPv4. */
    bool ipv4 = bly_is_ipv4(&to->address);
    __u32 first = ipv4 ? 0 : table->layout.prefix_count[0];
    __u32 count = ipv4 ? table->layout.prefix_count[0] : table->layout.prefix_count[1];
    for (__u32 i = 0; i < BLY_PREFIXES_MAX && i < count; i++)
        bly_net_try(table, to, first + i, &match);

    if (match.deny)
        return bly_deny(match.deny);
    if (match.exact)
        return bly_allow(match.exact);
    if (!match.allow)
        return bly_deny(BLY_RULE_DEFAULT);
    return bly_is_link_local(&to->address) ? bly_deny(BLY_RULE_LINK_LOCAL) : bly_allow(match.allow);
}
