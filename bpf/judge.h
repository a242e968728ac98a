/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* From an operation on a file to a verdict and an event. lsm.bpf.c says which hook asks what. */
#pragma once

#include "bound.h"
#include "entered.h"
#include "walk.h"

/* Twice the kernel's default for the most mounts in a namespace: each is entered and left. */
#define MOUNT_STEPS_MAX 200000

/* An operation under judgement. */
struct attempt {
    struct walk walk;
    __u64 cgroup;
    __u32 flags;
    __u8 operation;
    __u8 level; /* of the bound cgroup */
    __u16 first_baseline_rule;
};

struct path_event {
    struct bly_event head;
    char names[BLY_NAMES_BYTES + BLY_NAME_MAX + 1];
    __u32 used;
};

/* An event is too large for the stack, and a buffer for each CPU would not survive preemption. */
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct path_event);
} drafts SEC(".maps");

/* False if the current task is in no sandbox, or is a runtime that is setting one up. */
BLY_INLINE bool begin(struct attempt *attempt, enum bly_operation operation)
{
    __u32 level;
    const struct bly_binding *binding = find_file_binding(&level);

    if (!binding)
        return false;
    if ((binding->flags & BLY_BIND_FROM_EXEC) &&
        is_runtime(binding->runtime_mounts, binding->entered_before, operation == BLY_OP_EXEC))
        return false;
    *attempt = (struct attempt){.cgroup = binding->cgroup,
                                .flags = binding->flags,
                                .operation = operation,
                                .level = level,
                                .first_baseline_rule = binding->first_baseline_rule};
    attempt->walk.match.table.layout = binding->layout;
    return true;
}

struct drafting {
    struct climber *climber;
    struct path_event *event;
};

static long draft_step(__u32 step, struct drafting *drafting)
{
    struct path_event *event = drafting->event;
    __u64 dentry = climb(drafting->climber), used = event->used;

    (void)step;
    if (used >= BLY_NAMES_BYTES)
        return 1;
    /* A memory file is its own parent, and its name is all that there is to show. */
    if (drafting->climber->end == NO_PATH && used == 0)
        dentry = drafting->climber->at.dentry;
    if (dentry) {
        long size = bpf_probe_read_kernel_str(&event->names[used], BLY_NAME_MAX + 1,
                                              (const void *)READ(dentry, dentry, d_name.name));
        if (size > 0)
            event->used += size;
    }
    return drafting->climber->end != CLIMBING;
}

/* Sends the event, with the path of the walk's leaf if it has one. */
BLY_FUNCTION int report(struct attempt *attempt, __u32 rule, __u32 allowed, __u32 excused)
{
    if (!attempt)
        return 0;
    __u64 cgroup = attempt->cgroup;
    const struct bly_binding *binding = bpf_map_lookup_elem(&bindings, &cgroup);
    if (!binding)
        return 0;
    struct path_event *event = bpf_task_storage_get(&drafts, bpf_get_current_task_btf(), 0,
                                                    BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!event) {
        count_lost(binding);
        return 0;
    }
    struct drafting drafting = {&attempt->walk.climber, event};
    event->head = (struct bly_event){
        .operation = attempt->operation, .verdict = {rule, allowed}, .excused = excused};
    event->used = 0;
    if (attempt->walk.leaf.dentry) {
        climb_from(drafting.climber, &attempt->walk.leaf);
        bpf_loop(CLIMB_STEPS_MAX, draft_step, &drafting, 0);
        event->head.rooted = drafting.climber->end == AT_ROOT;
    }
    __u64 used = event->used;
    if (used > sizeof(event->names))
        return 0;
    name_task(&event->head);
    send_event(binding, &event->head, sizeof(event->head) + used);
    return 0;
}

/* Audit mode excuses the policy's own rules, and programs that nothing allows. The rest holds. */
BLY_FUNCTION int is_excused(const struct attempt *attempt, __u32 rule)
{
    if (!attempt || !(attempt->flags & BLY_BIND_AUDITS))
        return 0;
    /* A container has no baseline but itself. */
    if (attempt->flags & BLY_BIND_FROM_EXEC)
        return 1;
    if (attempt->operation == BLY_OP_SOCKET)
        return 0;
    if (rule >= BLY_RULE_FIRST)
        return rule < attempt->first_baseline_rule;
    if (attempt->operation == BLY_OP_EXEC || attempt->operation == BLY_OP_LOAD)
        return rule == BLY_RULE_DEFAULT || rule == BLY_RULE_MEMORY_FILE;
    return rule == BLY_RULE_NO_GAIN;
}

/* What a hook returns for a verdict. */
BLY_INLINE int conclude(struct attempt *attempt, struct bly_verdict verdict)
{
    if (verdict.allowed)
        return 0;
    int excused = is_excused(attempt, verdict.rule);
    report(attempt, verdict.rule, 0, excused);
    if (excused)
        return 0;
    if (verdict.rule == BLY_RULE_CONFINED)
        return -EPERM;
    /* Told that the move crosses devices, mv and its like copy instead. */
    return verdict.rule == BLY_RULE_NO_GAIN ? -EXDEV : -EACCES;
}

BLY_INLINE struct bly_verdict judge_leaf(struct attempt *attempt, enum bly_effect wanted)
{
    walk_path(&attempt->walk);
    if (attempt->walk.end != NO_PATH)
        return bly_decide(&attempt->walk.match, wanted);
    /* What has no path was opened by a process of this sandbox, or for one by an overlay. */
    if (wanted == BLY_READ || wanted == BLY_WRITE || (attempt->flags & BLY_BIND_MEMORY_FILES_RUN))
        return bly_allow(BLY_RULE_MEMORY_FILE);
    return bly_deny(BLY_RULE_MEMORY_FILE);
}

BLY_INLINE struct bly_verdict judge(struct attempt *attempt, __u64 vfsmount, __u64 dentry,
                                    enum bly_effect wanted)
{
    attempt->walk.leaf = (struct place){mount_of(vfsmount), dentry};
    return judge_leaf(attempt, wanted);
}

BLY_INLINE struct bly_verdict judge_file(struct attempt *attempt, __u64 file,
                                         enum bly_effect wanted)
{
    return judge(attempt, READ(file, file, f_path.mnt), READ(file, file, f_path.dentry), wanted);
}

/* A mapping keeps the file of the layer below an overlay, which remembers the path that was opened.
 */
BLY_INLINE struct bly_verdict judge_mapped(struct attempt *attempt, __u64 file)
{
    __u64 mount = READ(file, file, f_path.mnt), dentry = READ(file, file, f_path.dentry);
    struct backing_file *fields = 0;

    if (bpf_core_field_exists(fields->user_path) &&
        READ(mount, mount_of(mount), mnt_ns) == MNT_NS_INTERNAL &&
        READ(dentry, dentry, d_parent) != dentry) {
        mount = READ(backing_file, file, user_path.mnt);
        dentry = READ(backing_file, file, user_path.dentry);
    }
    return judge(attempt, mount, dentry, BLY_MAP);
}

/* A tour of the mounts in the task's namespace, parents first. */
struct tour {
    __u64 mount;
    __u8 returning; /* from this mount's children */
    __u8 finished;
    struct bly_verdict verdict;
};

/* Moves to the mount that follows `link` among a parent's children, if there is one. */
BLY_INLINE bool tour_follow(struct tour *tour, __u64 link, __u64 parent)
{
    __u64 next = READ(list_head, link, next);

    if (next == parent + bpf_core_field_offset(struct mount, mnt_mounts))
        return false;
    tour->mount = next - bpf_core_field_offset(struct mount, mnt_child);
    tour->returning = 0;
    return true;
}

BLY_FUNCTION int tour_advance(struct tour *tour)
{
    if (!tour)
        return 0;
    __u64 mount = tour->mount, parent = READ(mount, mount, mnt_parent);

    if (!tour->returning &&
        tour_follow(tour, mount + bpf_core_field_offset(struct mount, mnt_mounts), mount))
        return 0;
    if (parent == mount)
        tour->finished = 1;
    else if (!tour_follow(tour, mount + bpf_core_field_offset(struct mount, mnt_child), parent))
        *tour = (struct tour){.mount = parent, .returning = 1};
    return 0;
}

struct touring {
    struct attempt *attempt;
    struct tour *tour;
};

static long tour_step(__u32 step, struct touring *touring)
{
    struct walk *walk = &touring->attempt->walk;
    struct tour *tour = touring->tour;

    (void)step;
    if (!tour->returning &&
        READ(mount, tour->mount, mnt.mnt_sb) == READ(dentry, walk->leaf.dentry, d_sb)) {
        walk->leaf.mount = tour->mount;
        walk_path(walk);
        tour->verdict = bly_decide(&walk->match, BLY_WRITE);
        if (walk->end != UNREACHABLE && !tour->verdict.allowed)
            return 1;
    }
    tour->verdict = bly_deny(BLY_RULE_TOO_DEEP);
    tour_advance(tour);
    return tour->finished != 0;
}

/*
 * Some hooks name a dentry but not the mount that it was reached by. Changing it is then allowed
 * only if it is writable under every path that the task's mounts give it.
 */
BLY_INLINE struct bly_verdict judge_everywhere(struct attempt *attempt, __u64 dentry)
{
    struct tour tour = {.mount = READ(mnt_namespace, current_mount_namespace(), root)};
    struct touring touring = {attempt, &tour};

    attempt->walk.leaf.dentry = dentry;
    bpf_loop(MOUNT_STEPS_MAX, tour_step, &touring, 0);
    return tour.finished ? bly_allow(BLY_RULE_NONE) : tour.verdict;
}
