/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The sockets by which CAP_NET_RAW would go round address rules. */
#pragma once

#include "events.h"

#define AF_PACKET 17
#define AF_XDP 44
#define SOCK_RAW 3

BLY_INLINE bool writes_frames(__u32 family)
{
    return family == AF_PACKET || family == AF_XDP;
}

BLY_INLINE struct bly_event raw_socket_event(void)
{
    return (struct bly_event){.operation = BLY_OP_RAW_SOCKET,
                              .verdict = bly_deny(BLY_RULE_CONFINED)};
}
