/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What the kernel programs report. */
#pragma once

#include "match_net.h"

#define BLY_NAMES_BYTES 4096

enum bly_operation {
    BLY_OP_READ,
    BLY_OP_WRITE,
    BLY_OP_CREATE,
    BLY_OP_TRUNCATE,
    BLY_OP_REMOVE,
    BLY_OP_RENAME,
    BLY_OP_LINK,
    BLY_OP_CHMOD,
    BLY_OP_CHOWN,
    BLY_OP_ATTRIBUTES,
    BLY_OP_SOCKET,
    BLY_OP_EXEC,
    BLY_OP_LOAD,
    BLY_OP_MOUNT,
    BLY_OP_BPF,
    BLY_OP_TRACE,
    BLY_OP_SIGNAL,
    BLY_OP_CONNECT,
    BLY_OP_SEND,
    BLY_OP_PACKET,
    BLY_OP_RAW_SOCKET,
    BLY_OP_COUNT,
};

/* For a path, its names follow: the last name first, each ending with a NUL. */
struct bly_event {
    __u64 time; /* CLOCK_MONOTONIC, in nanoseconds */
    __u64 cgroup;
    __u64 task_cgroup; /* at or below `cgroup`; 0 where the task is unknown */
    __u32 pid;
    struct bly_verdict verdict;
    __u8 operation;
    __u8 rooted;  /* the names go all the way to the root */
    __u8 excused; /* audit mode let it through */
    __u8 unused[5];
    char program[16];
    struct bly_destination to;
};

_Static_assert(sizeof(struct bly_event) == 80, "event size");
