/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Reading kernel memory. Addresses are held as numbers, so that they can be stored and passed to
 * global functions, and what cannot be read is 0.
 *
 * A probe costs about a hundred instructions. From Linux 6.2 an address can be cast to a type, and
 * the read is then one guarded load. So the programs are built twice, once with BLY_CASTS.
 */
#pragma once

#include "kernel.h"
#include "maps.h"

#include <bpf/bpf_core_read.h>

#ifdef BLY_CASTS

#define PROBES false

extern void *bpf_rdonly_cast(const void *address, __u32 type) __ksym;

/* Any type would do that starts with a plain number. */
#define PEEK(type, address)                                                                        \
    ((__u64) * (const volatile type *)bpf_rdonly_cast(                                             \
                   (const void *)(address), bpf_core_type_id_kernel(struct __kernel_timespec)))

#else

#define PROBES true

#define PEEK(type, address)                                                                        \
    __extension__({                                                                                \
        type peeked_;                                                                              \
                                                                                                   \
        bpf_probe_read_kernel(&peeked_, sizeof(peeked_), (const void *)(address));                 \
        (__u64) peeked_;                                                                           \
    })

#endif

BLY_INLINE __u64 peek(__u64 address, __u32 size)
{
    if (size == sizeof(__u64))
        return PEEK(__u64, address);
    if (size == sizeof(__u32))
        return PEEK(__u32, address);
    return size == sizeof(__u16) ? PEEK(__u16, address) : PEEK(__u8, address);
}

#define OFFSET(type, member) bpf_core_field_offset(struct type, member)

/* A member of the `struct type` at an address. */
#define READ(type, address, member)                                                                \
    peek((address) + OFFSET(type, member), sizeof(__typeof__(((struct type *)0)->member)))

/*
 * Whether one probe should read `member` along with `first`, since it lies `distance` bytes after.
 * The loader settles this. It is false where a kernel has shuffled its structures.
 */
#define FOLLOWS(type, first, distance, member)                                                     \
    (PROBES && OFFSET(type, member) == OFFSET(type, first) + (distance))

/* Fills `*out` with what starts at that member. */
#define READ_FROM(type, address, first, out)                                                       \
    bpf_probe_read_kernel(out, sizeof(*(out)), (const void *)((address) + OFFSET(type, first)))

BLY_INLINE __u64 current_mount_namespace(void)
{
    return READ(nsproxy, READ(task_struct, bpf_get_current_task(), nsproxy), mnt_ns);
}
