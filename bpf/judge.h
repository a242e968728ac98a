/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* From an operation on a file to a verdict and an event. lsm.bpf.c says which hook asks what. */
#pragma once

#include "bound.h"
#include "entered.h"
#include "trail.h"

/* An operation under judgement. */
struct attempt {
    struct walk walk;
    __u64 cgroup;
    __u32 flags;
    __u8 operation;
    __u8 level; /* of the bound cgroup */
    __u16 first_baseline_rule;
    __u32 mode; /* what a descriptor must be open for to do the same; 0 if none could */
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
        return rule == BLY_RULE_DEFAULT || rule == BLY_RULE_MEMORY_FILE ||
               rule == BLY_RULE_UNKNOWN_PATH;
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
    return verdict.rule == BLY_RULE_CONFINED ? -EPERM : -EACCES;
}

/* Only a container is handed files from outside. A sandbox gets pipes. */
BLY_INLINE bool is_handed(const struct attempt *attempt, struct place place)
{
    return (attempt->flags & BLY_BIND_FROM_EXEC) && is_outside(place.mount, place.dentry);
}

BLY_INLINE struct bly_verdict judge_walked(const struct walk *walk, enum bly_effect wanted)
{
    return walk->end == UNREACHABLE ? bly_deny(BLY_RULE_UNKNOWN_PATH)
                                    : bly_decide(&walk->match, wanted);
}

/*
 * The path of a handed file is the host's, which no grant means. Through /dev/stdout or another
 * link to a descriptor, it has that descriptor's access. Otherwise it needs a grant of everything.
 */
BLY_INLINE struct bly_verdict judge_handed(const struct attempt *attempt, enum bly_effect wanted)
{
    const struct walk *walk = &attempt->walk;
    const struct trail *trail = current_trail();
    const union bly_cell *root =
        bly_cell(&walk->match.table, walk->match.table.layout.nodes + BLY_ROOT_NODE);

    if (!trail || !root)
        return bly_deny(BLY_RULE_UNKNOWN_PATH);
    if (attempt->mode && trail->descriptor.mount == walk->leaf.mount &&
        trail->descriptor.dentry == walk->leaf.dentry)
        return attempt->mode & ~trail->descriptor_mode ? bly_deny(BLY_RULE_UNKNOWN_PATH)
                                                       : bly_allow(BLY_RULE_NONE);
    return bly_granting_rule(&root->node, wanted) ? judge_walked(walk, wanted)
                                                  : bly_deny(BLY_RULE_UNKNOWN_PATH);
}

BLY_INLINE struct bly_verdict judge(struct attempt *attempt, struct place place,
                                    enum bly_effect wanted)
{
    attempt->walk.leaf = place;
    walk_path(&attempt->walk);
    if (attempt->walk.end != NO_PATH)
        return is_handed(attempt, attempt->walk.leaf) ? judge_handed(attempt, wanted)
                                                      : judge_walked(&attempt->walk, wanted);
    /* What has no path was opened by a process of this sandbox, or for one by an overlay. */
    if (wanted == BLY_READ || wanted == BLY_WRITE || (attempt->flags & BLY_BIND_MEMORY_FILES_RUN))
        return bly_allow(BLY_RULE_MEMORY_FILE);
    return bly_deny(BLY_RULE_MEMORY_FILE);
}

/* What a hook returns for a change at a place. */
BLY_INLINE int judge_change(struct attempt *attempt, struct place place)
{
    return conclude(attempt, judge(attempt, place, BLY_WRITE));
}

/* The same for a change through a descriptor. One that was handed over for writing may make it. */
BLY_INLINE int judge_open_file(struct attempt *attempt, __u64 file)
{
    struct place place = place_of_file(file);

    if ((READ(file, file, f_mode) & FMODE_WRITE) && is_handed(attempt, place))
        return 0;
    return judge_change(attempt, place);
}

/* A mapping keeps the file of the layer below an overlay, which remembers the path that was opened.
 */
BLY_INLINE struct bly_verdict judge_mapped(struct attempt *attempt, __u64 file)
{
    struct place place = place_of_file(file);
    struct backing_file *fields = 0;

    if (bpf_core_field_exists(fields->user_path) &&
        READ(mount, place.mount, mnt_ns) == MNT_NS_INTERNAL &&
        READ(dentry, place.dentry, d_parent) != place.dentry)
        place = place_of_path(file + OFFSET(backing_file, user_path));
    return judge(attempt, place, BLY_MAP);
}

/*
 * Whether an overlay is working on its layers, which it does with the credentials of whoever
 * mounted it. The task's own call has been judged by the overlay's path. An io_uring worker also
 * runs with borrowed credentials, and of the task's choosing, so there they must be the host's.
 */
BLY_INLINE bool is_overlay_at_work(void)
{
    __u64 task = bpf_get_current_task(), cred = READ(task_struct, task, cred);

    if (cred == READ(task_struct, task, real_cred))
        return false;
    if (!(READ(task_struct, task, flags) & PF_IO_WORKER))
        return true;
    __u32 held = PEEK(__u32, cred + OFFSET(cred, cap_effective));
    return (held & 1U << CAP_SYS_ADMIN) &&
           READ(user_namespace, READ(cred, cred, user_ns), level) == 0;
}

/* For a change at a hook that names a dentry, and not the mount that it was reached by. */
BLY_INLINE int judge_dentry(struct attempt *attempt, __u64 dentry)
{
    return is_overlay_at_work() ? 0 : judge_change(attempt, written_place(dentry));
}
