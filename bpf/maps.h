/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * The maps that all programs share. A binding owns a slot, which has a table, a ring buffer and
 * a count of lost events. A slot outlives its binding and is used again, because putting a map
 * into a map waits for every CPU, which takes longer than the rest of starting a sandbox.
 */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "binding.h"

#define SHARED __uint(pinning, LIBBPF_PIN_BY_NAME)

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, BLY_SLOTS);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct bly_binding));
    SHARED;
} bindings SEC(".maps");

/* A random number that changes whenever a binding has been written; bound.h says why. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
    SHARED;
} epoch SEC(".maps");

/* From a slot to the cgroup that owns it. Only user space uses it. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, BLY_SLOTS);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
    SHARED;
} owners SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, BLY_SLOTS);
    __uint(key_size, sizeof(__u32));
    SHARED;
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_ARRAY);
            __uint(map_flags, BPF_F_INNER_MAP);
            __uint(max_entries, 1);
            __uint(key_size, sizeof(__u32));
            __uint(value_size, sizeof(union bly_page));
        });
} tables SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, BLY_SLOTS);
    __uint(key_size, sizeof(__u32));
    SHARED;
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_RINGBUF);
            __uint(max_entries, BLY_RING_BYTES);
        });
} rings SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, BLY_SLOTS);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
    SHARED;
} lost SEC(".maps");
