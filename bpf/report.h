/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Finding the binding that applies, and sending it an event. */
#pragma once

#include "events.h"
#include "maps.h"

/* The outermost binding with `flag` above the socket of `skb`, or with none, the current task. */
BLY_INLINE const struct bly_binding *find_binding(struct __sk_buff *skb, bool of_packet, __u32 flag,
                                                  __u32 *found_level)
{
    for (int level = 1; level <= BLY_LEVELS_MAX; level++) {
        __u64 cgroup = of_packet ? bpf_skb_ancestor_cgroup_id(skb, level)
                                 : bpf_get_current_ancestor_cgroup_id(level);
        if (!cgroup)
            break;
        const struct bly_binding *binding = bpf_map_lookup_elem(&bindings, &cgroup);
        if (binding && (binding->flags & flag)) {
            *found_level = level;
            return binding;
        }
    }
    return 0;
}

BLY_INLINE bool is_reported(const struct bly_binding *binding, struct bly_verdict verdict)
{
    return !verdict.allowed || (binding->flags & BLY_BIND_REPORT_ALLOWED);
}

BLY_INLINE void count_lost(const struct bly_binding *binding)
{
    __u32 slot = binding->layout.slot;
    __u64 *count = bpf_map_lookup_elem(&lost, &slot);

    if (count)
        __sync_fetch_and_add(count, 1);
}

BLY_INLINE void name_task(struct bly_event *event)
{
    event->task_cgroup = bpf_get_current_cgroup_id();
    event->pid = bpf_get_current_pid_tgid() >> 32;
    bpf_get_current_comm(event->program, sizeof(event->program));
}

BLY_INLINE void send_event(const struct bly_binding *binding, struct bly_event *event, __u64 size)
{
    __u32 slot = binding->layout.slot;
    void *ring = bpf_map_lookup_elem(&rings, &slot);

    event->time = bpf_ktime_get_ns();
    event->cgroup = binding->cgroup;
    if (!ring || bpf_ringbuf_output(ring, event, size, 0) != 0)
        count_lost(binding);
}
