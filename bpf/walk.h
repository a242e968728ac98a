/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Feeds the matcher the path of a dentry without building that path. Dentries lead from the leaf
 * to the root and the matcher reads from the root down, so a climb remembers its last few
 * dentries and they are replayed. A deeper path takes further climbs, unless the verdict has
 * settled. All state is on the stack, since these programs can be preempted.
 */
#pragma once

#include "kernel.h"
#include "match_path.h"

#include <bpf/bpf_core_read.h>

#define WINDOW 8
#define CLIMB_STEPS_MAX (4 * BLY_DEPTH_MAX) /* names and mounts */

/* Kernel addresses are held as numbers, and read with probes. */
#define READ(type, address, ...)                                                                   \
    __extension__({                                                                                \
        struct type *read_ = (struct type *)(address);                                             \
        (__u64) BPF_CORE_READ(read_, __VA_ARGS__);                                                 \
    })

struct place {
    __u64 mount; /* a struct mount */
    __u64 dentry;
};

enum climb_end {
    CLIMBING,
    AT_ROOT,
    NO_PATH,     /* the kernel's own: a pipe, a memory file, a layer below an overlay */
    UNREACHABLE, /* not below its mount, or on a mount that has been taken away */
};

struct climber {
    struct place at;
    __u64 mount_root;
    __u32 end;
    __u32 names; /* passed so far */
};

struct walk {
    struct bly_match match;
    struct place leaf;
    struct climber climber;
    __u64 window[WINDOW];
    __u32 unread; /* names, from the leaf, that the matcher has still to be given */
    __u32 end;    /* of the first climb */
};

BLY_INLINE __u64 mount_of(__u64 vfsmount)
{
    return vfsmount - bpf_core_field_offset(struct mount, mnt);
}

BLY_INLINE void climb_from(struct climber *climber, const struct place *leaf)
{
    climber->at = *leaf;
    climber->mount_root = READ(mount, leaf->mount, mnt.mnt_root);
    climber->end = CLIMBING;
    climber->names = 0;
}

/* A tree from open_tree() or fsmount() has a root of its own choosing, so its paths mean nothing.
 */
BLY_FUNCTION int is_detached(__u64 namespace)
{
    struct mnt_namespace *fields = 0;

    if (!namespace)
        return 1;
    if (bpf_core_field_exists(fields->seq))
        return READ(mnt_namespace, namespace, seq) == 0;
    if (bpf_core_field_exists(fields->is_anon))
        return READ(mnt_namespace, namespace, is_anon) != 0;
    return namespace != READ(task_struct, bpf_get_current_task(), nsproxy, mnt_ns);
}

/* Takes one step. Returns the dentry whose name was passed, or 0 for a step between mounts. */
BLY_INLINE __u64 climb(struct climber *climber)
{
    struct place *at = &climber->at;
    __u64 dentry = at->dentry;
    bool top = dentry == climber->mount_root;
    __u64 parent = top ? READ(mount, at->mount, mnt_parent) : READ(dentry, dentry, d_parent);

    if (!parent || parent == (top ? at->mount : dentry)) {
        __u64 namespace = READ(mount, at->mount, mnt_ns);

        if (namespace == MNT_NS_INTERNAL)
            climber->end = NO_PATH;
        else
            climber->end = top && !is_detached(namespace) ? AT_ROOT : UNREACHABLE;
        return 0;
    }
    if (!top) {
        at->dentry = parent;
        climber->names++;
        return dentry;
    }
    at->dentry = READ(mount, at->mount, mnt_mountpoint);
    at->mount = parent;
    climber->mount_root = READ(mount, parent, mnt.mnt_root);
    return 0;
}

/* bpf_loop() passes only a pointer to the stack, so the walk travels in this. */
struct walk_ref {
    struct walk *walk;
};

static long climb_step(__u32 step, struct walk_ref *ref)
{
    struct walk *walk = ref->walk;
    __u64 dentry = climb(&walk->climber);

    (void)step;
    if (dentry)
        walk->window[(walk->climber.names - 1) % WINDOW] = dentry;
    return walk->climber.end != CLIMBING || walk->climber.names == walk->unread;
}

/* Climbs to the root, or until the window ends with the topmost unread name. */
BLY_INLINE void fill_window(struct walk_ref *ref)
{
    climb_from(&ref->walk->climber, &ref->walk->leaf);
    bpf_loop(CLIMB_STEPS_MAX, climb_step, ref, 0);
}

BLY_FUNCTION int feed_name(struct bly_match *match, __u64 dentry)
{
    if (!match)
        return 0;
    __u64 length = READ(dentry, dentry, d_name.len), text = READ(dentry, dentry, d_name.name);

    if (length == 0 || length > BLY_NAME_MAX)
        match->broken = 1;
    for (__u32 done = 0; done <= BLY_NAME_MAX && done < length; done += BLY_CHUNK) {
        union bly_chunk chunk = {0};
        __u64 size = length - done;

        /* The barrier keeps the bound on the very register that the verifier sees passed. */
        int last = size <= BLY_CHUNK;
        barrier_var(size);
        if (size > BLY_CHUNK)
            size = BLY_CHUNK;
        if (bpf_probe_read_kernel(&chunk, size, (const void *)(text + done)) != 0)
            match->broken = 1;
        bly_step(match, &chunk, last);
    }
    return 0;
}

static long feed_step(__u32 step, struct walk_ref *ref)
{
    struct walk *walk = ref->walk;

    if (step > 0 && step % WINDOW == 0) {
        fill_window(ref);
        /* A rename has changed the path meanwhile. */
        if (walk->climber.names != walk->unread)
            walk->match.broken = 1;
    }
    feed_name(&walk->match, walk->window[--walk->unread % WINDOW]);
    return walk->match.broken || bly_settled(&walk->match);
}

/* Matches the path of walk->leaf. Unless walk->end is then AT_ROOT, nothing is allowed. */
BLY_FUNCTION int walk_path(struct walk *walk)
{
    struct walk_ref ref = {walk};

    if (!walk)
        return 0;
    bly_start(&walk->match);
    walk->unread = BLY_DEPTH_MAX + 1;
    fill_window(&ref);
    walk->end = walk->climber.end;
    walk->unread = walk->climber.names;
    if (walk->end == CLIMBING)
        walk->match.broken = 1;
    if (walk->end != AT_ROOT)
        return 0;
    bpf_loop(walk->unread, feed_step, &ref, 0);
    bly_finish(&walk->match);
    return 0;
}
