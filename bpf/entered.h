/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Tells a container's processes from its runtime's. The runtime works in the container's cgroup,
 * at the start and again for each `exec`, and ends by running the container's program. From that
 * call on a task has entered, and so have its children. In a container that is bound while it
 * runs, the tasks that are there already have no mark, and are known by their age.
 */
#pragma once

#include "walk.h"

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, __u32);
} entered SEC(".maps");

BLY_INLINE __u32 *mark_of(struct task_struct *task)
{
    return bpf_task_storage_get(&entered, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

BLY_INLINE bool mark_entered(struct task_struct *task)
{
    __u32 *mark = mark_of(task);

    if (mark)
        *mark = 1;
    return mark != 0;
}

/* A mark that cannot be read counts as set. A runtime may run itself again before it moves in. */
BLY_FUNCTION int is_runtime(__u32 runtime_mounts, __u64 entered_before, int executing)
{
    const __u32 *mark = mark_of(bpf_get_current_task_btf());

    if (!mark || *mark || READ(task_struct, bpf_get_current_task(), start_time) < entered_before)
        return 0;
    return !executing || READ(mnt_namespace, current_mount_namespace(), ns.inum) == runtime_mounts;
}
