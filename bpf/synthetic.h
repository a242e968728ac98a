/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * The addresses that stand for names inside a sandbox: 198.18.0.0/15, and the same 32 bits below
 * fd62:6169:6c65::/96. They lead only to the gateway, which judges the name.
 */
#pragma once

#include "match_net.h"

#define BLY_SYNTHETIC_BASE BLY_IPV4(198, 18, 0, 0)
#define BLY_SYNTHETIC_COUNT (1U << 17)
#define BLY_SYNTHETIC_HIGH 0xfd6261696c650000ULL

/* Places in the range. */
#define BLY_SYNTHETIC_GUEST 0   /* the address of a sandbox that has its own network stack */
#define BLY_SYNTHETIC_GATEWAY 1 /* the resolver, and where the gateway's sockets are bound */
#define BLY_SYNTHETIC_FORWARDER 2
#define BLY_SYNTHETIC_FIRST_NAME 3

BLY_INLINE union bly_address bly_synthetic(__u32 place, bool ipv4)
{
    union bly_address address = bly_from_ipv4(BLY_BE32(BLY_SYNTHETIC_BASE + place));

    if (!ipv4) {
        address.half[0] = BLY_BE64(BLY_SYNTHETIC_HIGH);
        address.word[2] = 0;
    }
    return address;
}

/* The place of an address in the range; BLY_SYNTHETIC_COUNT or more if it is outside. */
BLY_INLINE __u32 bly_synthetic_place(const union bly_address *address)
{
    if (bly_is_ipv4(address) ||
        (address->half[0] == BLY_BE64(BLY_SYNTHETIC_HIGH) && address->word[2] == 0))
        return BLY_BE32(address->word[3]) - BLY_SYNTHETIC_BASE;
    return BLY_SYNTHETIC_COUNT;
}
