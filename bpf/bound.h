/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Finds the file rules of the current task. Every process of the host comes here, so a note says
 * for each cgroup at which level its binding lies, or with 0 that it has none. The level is added
 * to a mark, made of the cgroup's id and the epoch at which the search began. User space changes
 * the epoch after it writes a binding, and every note is then void. No verdict is remembered.
 */
#pragma once

#include "lookup.h"
#include "report.h"

#define NOTES 4096

__u64 notes[NOTES];

/* With no epoch, no note has this mark. */
BLY_INLINE __u64 mark_of_cgroup(__u64 cgroup)
{
    const volatile __u64 *now = bpf_map_lookup_elem(&epoch, &(__u32){0});

    return (now ? *now : bpf_ktime_get_ns() << 32) + cgroup * 2 * BLY_LEVELS_MAX;
}

/* Returns the level, and notes it. */
BLY_FUNCTION __u32 search_file_binding(__u64 cgroup, __u64 mark)
{
    __u32 level = 0;

    find_binding(0, false, BLY_BIND_FILES, &level);
    /* A task that was moved meanwhile has learned nothing of its old cgroup. */
    if (bpf_get_current_cgroup_id() == cgroup)
        notes[cgroup % NOTES] = mark + level;
    return level;
}

BLY_INLINE const struct bly_binding *find_file_binding(__u32 *level)
{
    __u64 cgroup = bpf_get_current_cgroup_id(), mark = mark_of_cgroup(cgroup);
    __u64 noted = notes[cgroup % NOTES] - mark;

    *level = noted <= BLY_LEVELS_MAX ? noted : search_file_binding(cgroup, mark);
    if (*level == 0)
        return 0;
    cgroup = bpf_get_current_ancestor_cgroup_id((int)*level);
    const struct bly_binding *binding = bpf_map_lookup_elem(&bindings, &cgroup);
    if (binding && (binding->flags & BLY_BIND_FILES))
        return binding;
    /* Removing a binding changes no epoch, and another may lie below it. */
    return find_binding(0, false, BLY_BIND_FILES, level);
}
