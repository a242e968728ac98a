/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Feeds the matcher the path of a dentry without building that path. Dentries lead from the leaf
 * to the root and the matcher reads from the root down, so a climb remembers its last few
 * dentries and they are replayed. A deeper path takes further climbs, unless the verdict has
 * settled. The first climb also puts each name through the sieve, so that the replay can mostly end
 * where the path leaves the tree.
 *
 * All state is on the stack, since these programs can be preempted. On Linux 6.1 a rename takes
 * nearly all of its 512 bytes.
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

/* The members of a struct mount that a climb needs, in the kernel's usual order. */
struct mount_links {
    __u64 parent, point, root;
};

/* The part of a struct dentry that has its name, in the kernel's usual order. */
struct dentry_name {
    __u64 parent;
    __u32 hash, length;
    __u64 text, inode;
    __u64 word; /* the name's first, since the kernel pads names to read them by words */
};

struct climber {
    struct place at;
    struct mount_links mount;
    __u32 end;
    __u32 names; /* passed so far */
};

struct walk {
    struct bly_match match;
    struct place leaf;
    union {
        struct climber climber;
        struct dentry_name name; /* between climbs, when only the climber's count matters */
    };
    __u64 window[WINDOW];
    __u64 held;   /* a bit for each name, from the leaf, that the sieve holds; they wrap round */
    __u32 unread; /* names, from the leaf, that the matcher has still to be given */
    __u16 done;   /* bytes of the topmost of them that it has had */
    __u16 end;    /* of the first climb */
};

_Static_assert(sizeof(struct dentry_name) <= __builtin_offsetof(struct climber, end),
               "a name spares the count");

BLY_INLINE __u64 mount_of(__u64 vfsmount)
{
    return vfsmount - OFFSET(mount, mnt);
}

BLY_INLINE struct place place_of_path(__u64 path)
{
    return (struct place){mount_of(READ(path, path, mnt)), READ(path, path, dentry)};
}

BLY_INLINE struct place place_of_file(__u64 file)
{
    return place_of_path(file + OFFSET(file, f_path));
}

/* Made by the kernel for itself. Those of message queues and huge pages are in no namespace. */
BLY_INLINE bool is_kernel_mount(__u64 mount)
{
    return READ(mount, mount, mnt.mnt_flags) & MNT_INTERNAL;
}

BLY_INLINE void go_to(struct climber *climber, __u64 mount, __u64 dentry)
{
    climber->at.mount = mount;
    climber->at.dentry = dentry;
    if (FOLLOWS(mount, mnt_parent, 8, mnt_mountpoint) &&
        FOLLOWS(mount, mnt_parent, 16, mnt.mnt_root)) {
        READ_FROM(mount, mount, mnt_parent, &climber->mount);
        return;
    }
    climber->mount.parent = READ(mount, mount, mnt_parent);
    climber->mount.point = READ(mount, mount, mnt_mountpoint);
    climber->mount.root = READ(mount, mount, mnt.mnt_root);
}

BLY_INLINE void climb_from(struct climber *climber, const struct place *leaf)
{
    go_to(climber, leaf->mount, leaf->dentry);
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

/* For a dentry that is its mount's root, or has no parent: goes to the mount above, or ends. */
BLY_INLINE void leave_mount(struct climber *climber)
{
    __u64 mount = climber->at.mount;
    bool top = climber->at.dentry == climber->mount.root;
    __u64 above = top ? climber->mount.parent : 0;

    if (above && above != mount)
        return go_to(climber, above, climber->mount.point);
    __u64 namespace = READ(mount, mount, mnt_ns);
    if (namespace == MNT_NS_INTERNAL || (!namespace && is_kernel_mount(mount)))
        climber->end = NO_PATH;
    else
        climber->end = top && !is_detached(namespace) ? AT_ROOT : UNREACHABLE;
}

/* Takes one step. Returns the dentry whose name was passed, or 0 for a step between mounts. */
BLY_INLINE __u64 climb(struct climber *climber)
{
    __u64 dentry = climber->at.dentry;
    __u64 parent = dentry == climber->mount.root ? 0 : READ(dentry, dentry, d_parent);

    if (!parent || parent == dentry) {
        leave_mount(climber);
        return 0;
    }
    climber->at.dentry = parent;
    return dentry;
}

/* Mostly a name lies in its dentry, and then one probe brings it all. False if none was made. */
BLY_INLINE bool probe_name(__u64 dentry, struct dentry_name *out)
{
    if (!FOLLOWS(dentry, d_parent, 12, d_name.len) || !FOLLOWS(dentry, d_parent, 16, d_name.name))
        return false;
    READ_FROM(dentry, dentry, d_parent, out);
    if (out->text - dentry != OFFSET(dentry, d_parent) + offsetof(struct dentry_name, word))
        out->word = PEEK(__u64, out->text);
    return true;
}

/* Returns the dentry's parent, and notes whether the sieve holds its name. */
BLY_INLINE __u64 sift(struct walk *walk, const struct bly_sieve *sieve, __u64 dentry, __u32 number)
{
    struct dentry_name name;
    bool probed = probe_name(dentry, &name);
    __u64 word = probed ? name.word : PEEK(__u64, READ(dentry, dentry, d_name.name));
    bool held = !(__u8)word || (sieve->first & bly_sieve_bit((__u8)word));

    if (sieve->last) {
        __u64 end = (probed ? name.length : READ(dentry, dentry, d_name.len)) - 1;
        __u8 last = end < sizeof(word) ? word >> 8 * end
                                       : PEEK(__u8, READ(dentry, dentry, d_name.name) + end);

        held |= !last || (sieve->last & bly_sieve_bit(last));
    }
    if (held)
        walk->held |= 1ULL << number % 64;
    return probed ? name.parent : READ(dentry, dentry, d_parent);
}

/* bpf_loop() passes only a pointer to the stack, so the walk travels in this. */
struct walk_ref {
    struct walk *walk;
    const struct bly_sieve *sieve;
    __u64 fed; /* for a further climb: the dentry that the matcher had last */
};

/* Passes a window's worth of names on one mount, with its state in registers, or else leaves it. */
BLY_INLINE long climb_on(struct walk *walk, const struct bly_sieve *sieve, bool sifts)
{
    __u64 dentry = walk->climber.at.dentry, root = walk->climber.mount.root;
    __u64 names = walk->climber.names;
    bool leaves = false;

#pragma unroll
    for (int step = 0; step < WINDOW; step++) {
        __u64 parent = dentry == root ? 0
                       : sifts        ? sift(walk, sieve, dentry, names)
                                      : READ(dentry, dentry, d_parent);

        if ((leaves = !parent || parent == dentry))
            break;
        walk->window[names++ % WINDOW] = dentry;
        dentry = parent;
    }
    walk->climber.at.dentry = dentry;
    walk->climber.names = names;
    if (names > BLY_DEPTH_MAX)
        return 1;
    if (leaves || dentry == root)
        leave_mount(&walk->climber);
    return walk->climber.end != CLIMBING;
}

static long climb_step(__u32 step, struct walk_ref *ref)
{
    (void)step;
    return climb_on(ref->walk, 0, false);
}

static long sifting_climb_step(__u32 step, struct walk_ref *ref)
{
    (void)step;
    return climb_on(ref->walk, ref->sieve, true);
}

/* Climbs again, until the window ends with the topmost unread name, and looks at the one above. */
static long refill_step(__u32 step, struct walk_ref *ref)
{
    struct walk *walk = ref->walk;
    __u64 dentry = climb(&walk->climber);

    (void)step;
    if (!dentry)
        return walk->climber.end != CLIMBING;
    if (walk->climber.names == walk->unread) {
        walk->match.broken = dentry != ref->fed;
        return 1;
    }
    walk->window[walk->climber.names++ % WINDOW] = dentry;
    return 0;
}

BLY_INLINE __u64 first_bytes(__u64 word, __u64 size)
{
    return size >= sizeof(word) ? word : word & ((1ULL << 8 * size) - 1);
}

/* Feeds the chunk of a name that starts at `done`. True if the name ends with it. */
BLY_INLINE bool feed_chunk(struct walk *walk, __u64 dentry, bool held)
{
    struct bly_match *match = &walk->match;
    struct dentry_name *name = &walk->name;
    bool probed = probe_name(dentry, name);
    __u64 length = probed ? name->length : READ(dentry, dentry, d_name.len);
    __u64 done = walk->done, left = length - done;
    __u64 text = (probed ? name->text : READ(dentry, dentry, d_name.name)) + done;
    __u64 low = probed && !done ? name->word : PEEK(__u64, text), high = 0;

    if (left <= sizeof(low))
        low = first_bytes(low, left);
    else if (!(high = first_bytes(PEEK(__u64, text + sizeof(low)), left - sizeof(low))))
        match->broken = 1;
    if (length <= done || length > BLY_NAME_MAX || !low)
        match->broken = 1;
    bly_step(match, low, high, left <= BLY_CHUNK, held);
    return left <= BLY_CHUNK;
}

static long feed_step(__u32 step, struct walk_ref *ref)
{
    struct walk *walk = ref->walk;
    __u32 next = walk->unread - 1;
    bool held = walk->held >> next % 64 & 1;

    (void)step;
    if (!feed_chunk(walk, walk->window[next % WINDOW], held)) {
        walk->done += BLY_CHUNK;
        return walk->match.broken != 0;
    }
    walk->done = 0;
    walk->unread = next;
    if (next == 0 || walk->match.broken ||
        bly_settles(&walk->match, next < 64 ? walk->held << (64 - next) : walk->held))
        return 1;
    if (walk->climber.names - next == WINDOW) {
        /* A rename may have changed the path: its parts must meet, and no name is sifted. */
        ref->fed = walk->window[next % WINDOW];
        walk->match.broken = 1;
        walk->held = ~0ULL;
        climb_from(&walk->climber, &walk->leaf);
        bpf_loop(CLIMB_STEPS_MAX, refill_step, ref, 0);
    }
    return walk->match.broken != 0;
}

/* Matches the path of walk->leaf. Unless walk->end is then AT_ROOT, nothing is allowed. */
BLY_FUNCTION int walk_path(struct walk *walk)
{
    if (!walk)
        return 0;
    struct walk_ref ref = {walk, bly_start(&walk->match), 0};

    walk->held = 0;
    climb_from(&walk->climber, &walk->leaf);
    /* The kernel inlines a loop only if its call has one callback, so clang must not join these. */
    if (ref.sieve) {
        bpf_loop(CLIMB_STEPS_MAX, sifting_climb_step, &ref, 0);
        barrier();
    } else {
        bpf_loop(CLIMB_STEPS_MAX, climb_step, &ref, 0);
    }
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
