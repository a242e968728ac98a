/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * How the current task came to a file, for the hooks that are not told. An earlier step of the same
 * system call leaves it here. A trail holds no reference and is never cleared, so a reader checks
 * that it leads to the file in question. An old one is then still a way that the task could take.
 */
#pragma once

#include "walk.h"

struct trail {
    __u64 written_mount;     /* on which it last asked for write access */
    struct place looked_up;  /* what the kernel last looked up for it, such as a socket's address */
    struct place descriptor; /* what the last link that it followed in /proc/PID/fd stood for */
    __u32 descriptor_mode;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct trail);
} trails SEC(".maps");

BLY_INLINE struct trail *trail_of(struct task_struct *task)
{
    return bpf_task_storage_get(&trails, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

BLY_INLINE struct trail *current_trail(void)
{
    return trail_of(bpf_get_current_task_btf());
}

/* A layer below an overlay has a private mount. That is the overlay's way, and not the task's. */
BLY_INLINE void note_written_mount(struct trail *trail, __u64 vfsmount)
{
    __u64 mount = mount_of(vfsmount);

    if (READ(mount, mount, mnt_ns) != MNT_NS_INTERNAL || is_kernel_mount(mount))
        trail->written_mount = mount;
}

/* The place of a dentry that is being changed. Its mount is 0 if that is not known. */
BLY_INLINE struct place written_place(__u64 dentry)
{
    const struct trail *trail = current_trail();
    __u64 mount = trail ? trail->written_mount : 0;
    bool leads_there = READ(mount, mount, mnt.mnt_sb) == READ(dentry, dentry, d_sb);

    return (struct place){leads_there ? mount : 0, dentry};
}

/* The same for the dentry that a socket is bound to, which may have been found by another name. */
BLY_INLINE struct place looked_up_place(__u64 dentry)
{
    const struct trail *trail = current_trail();

    if (trail && READ(dentry, trail->looked_up.dentry, d_inode) == READ(dentry, dentry, d_inode))
        return trail->looked_up;
    return (struct place){0, dentry};
}

BLY_INLINE bool is_descriptor_link(__u64 dentry)
{
    __u64 folder = READ(dentry, dentry, d_parent);

    return READ(super_block, READ(dentry, dentry, d_sb), s_magic) == PROC_SUPER_MAGIC &&
           READ(dentry, folder, d_name.len) == 2 &&
           PEEK(__u16, READ(dentry, folder, d_name.name)) == ('f' | 'd' << 8);
}

/* The open file that the inode of such a link stands for, or 0. */
BLY_INLINE __u64 linked_file(__u64 inode)
{
    __u64 link = inode - OFFSET(proc_inode, vfs_inode);
    __u64 node = PEEK(__u64, READ(proc_inode, link, pid) + OFFSET(pid, tasks));
    __u64 task = node - OFFSET(task_struct, pid_links);
    __u64 table = READ(files_struct, READ(task_struct, task, files), fdt);
    __u64 number = READ(proc_inode, link, fd);

    if (!node || number >= READ(fdtable, table, max_fds))
        return 0;
    return PEEK(__u64, READ(fdtable, table, fd) + number * sizeof(__u64));
}

/*
 * Another thread may close the file meanwhile and have its memory used for the next. So the mode
 * counts only if it is the same before and after, and of an open that has been allowed.
 */
BLY_INLINE void note_descriptor(struct trail *trail, __u64 file)
{
    __u32 mode = READ(file, file, f_mode);

    trail->descriptor = place_of_file(file);
    mode &= READ(file, file, f_mode);
    trail->descriptor_mode = mode & FMODE_OPENED ? mode : 0;
}
