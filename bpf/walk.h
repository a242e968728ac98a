/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Feeds the matcher the path of a dentry without building that path. Dentries lead from the leaf
 * to the root and the matcher reads from the root down, so a climb remembers its last few
 * dentries and they are replayed. A deeper path takes further climbs, unless the verdict has
 * settled. All state is on the stack, since these programs can be preempted.
 */
#pragma once

#include "match_path.h"
#include "peek.h"

#define WINDOW 8
#define CHUNKS_MAX (BLY_NAME_MAX / BLY_CHUNK + 1) /* in a name */
#define CLIMB_STEPS_MAX (4 * BLY_DEPTH_MAX)       /* names and mounts */

struct place {
    __u64 mount; /* a struct mount */
    __u64 dentry;
};

enum climb_end {
    CLIMBING,
    AT_ROOT,
    NO_PATH,     /* the kernel's own: a pipe, a memory file, a queue, an overlay's layer */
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
    __u16 done;   /* bytes of the topmost of them that it has had */
    __u16 end;    /* of the first climb */
};

BLY_INLINE __u64 mount_of(__u64 vfsmount)
{
    return vfsmount - bpf_core_field_offset(struct mount, mnt);
}

BLY_INLINE struct place place_of_path(__u64 path)
{
    return (struct place){mount_of(READ(path, path, mnt)), READ(path, path, dentry)};
}

BLY_INLINE struct place place_of_file(__u64 file)
{
    return place_of_path(file + bpf_core_field_offset(struct file, f_path));
}

/* Made by the kernel for itself. Those of message queues and huge pages are in no namespace. */
BLY_INLINE bool is_kernel_mount(__u64 mount)
{
    return READ(mount, mount, mnt.mnt_flags) & MNT_INTERNAL;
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
BLY_INLINE bool is_detached(__u64 namespace)
{
    struct mnt_namespace *fields = 0;

    if (!namespace)
        return true;
    if (bpf_core_field_exists(fields->seq))
        return READ(mnt_namespace, namespace, seq) == 0;
    if (bpf_core_field_exists(fields->is_anon))
        return READ(mnt_namespace, namespace, is_anon) != 0;
    return namespace != current_mount_namespace();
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

        if (namespace == MNT_NS_INTERNAL || (!namespace && is_kernel_mount(at->mount)))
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

/* Takes the steps that stay on one mount, a window's worth at most, with its state in registers. */
BLY_INLINE void climb_within_mount(struct walk *walk)
{
    __u64 dentry = walk->climber.at.dentry, root = walk->climber.mount_root;
    __u32 names = walk->climber.names;

    for (int step = 0; step < WINDOW; step++) {
        if (dentry == root || names == walk->unread)
            break;
        __u64 parent = READ(dentry, dentry, d_parent);
        if (!parent || parent == dentry)
            break;
        walk->window[names++ % WINDOW] = dentry;
        dentry = parent;
    }
    walk->climber.at.dentry = dentry;
    walk->climber.names = names;
}

static long climb_step(__u32 step, struct walk_ref *ref)
{
    struct walk *walk = ref->walk;

    (void)step;
    climb_within_mount(walk);
    if (walk->climber.names == walk->unread)
        return 1;
    __u64 dentry = climb(&walk->climber);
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

/* Up to eight bytes of a name. The kernel keeps names aligned and padded, to read them by words. */
BLY_INLINE __u64 read_word(__u64 text, __u64 size)
{
    __u64 word = PEEK(__u64, text);

    return size >= sizeof(word) ? word : word & ((1ULL << 8 * size) - 1);
}

/* Feeds the chunk of a name that starts at `done`. True if the name ends with it. */
BLY_INLINE bool feed_chunk(struct bly_match *match, __u64 dentry, __u64 done)
{
    __u64 length = READ(dentry, dentry, d_name.len), left = length - done;
    __u64 text = READ(dentry, dentry, d_name.name) + done;
    __u64 low = read_word(text, left), high = 0;

    if (left > sizeof(low))
        high = read_word(text + sizeof(low), left - sizeof(low));
    if (length <= done || length > BLY_NAME_MAX || !low || (left > sizeof(low) && !high))
        match->broken = 1;
    bly_step(match, low, high, left <= BLY_CHUNK);
    return left <= BLY_CHUNK;
}

static long feed_step(__u32 step, struct walk_ref *ref)
{
    struct walk *walk = ref->walk;

    (void)step;
    if (!feed_chunk(&walk->match, walk->window[(walk->unread - 1) % WINDOW], walk->done)) {
        walk->done += BLY_CHUNK;
        return walk->match.broken != 0;
    }
    walk->done = 0;
    if (--walk->unread == 0 || walk->match.broken || bly_settles(&walk->match))
        return 1;
    if (walk->climber.names - walk->unread == WINDOW) {
        fill_window(ref);
        /* A rename has changed the path meanwhile. */
        if (walk->climber.names != walk->unread)
            walk->match.broken = 1;
    }
    return walk->match.broken != 0;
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
    walk->done = 0;
    bpf_loop(walk->unread * CHUNKS_MAX, feed_step, &ref, 0);
    bly_finish(&walk->match);
    return 0;
}

struct ascent {
    struct climber climber;
    __u64 root; /* the folder that holds the last name passed */
};

static long ascend_step(__u32 step, struct ascent *ascent)
{
    (void)step;
    if (climb(&ascent->climber))
        ascent->root = ascent->climber.at.dentry;
    return ascent->climber.end != CLIMBING;
}

/*
 * Whether a place has its path from another root than the task's, as a file does that the host
 * opened. A namespace that the task has unshared from has other mounts, but the same root.
 */
BLY_FUNCTION int is_outside(__u64 mount, __u64 dentry)
{
    struct ascent ascent = {.root = dentry};

    if (READ(mount, mount, mnt_ns) == current_mount_namespace())
        return 0;
    climb_from(&ascent.climber, &(struct place){mount, dentry});
    bpf_loop(CLIMB_STEPS_MAX, ascend_step, &ascent, 0);
    return ascent.root !=
           READ(fs_struct, READ(task_struct, bpf_get_current_task(), fs), root.dentry);
}
