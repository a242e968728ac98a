/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * The kernel's types and constants, as far as the programs read them. Members are found by name
 * when a program loads, so their order here, and all that is left out, does not matter.
 */
#pragma once

#include <linux/types.h>

#define FMODE_WRITE 0x2
#define FMODE_EXEC 0x20 /* in f_flags, when the kernel opens a program */
#define O_TRUNC 01000
#define PROT_EXEC 0x4
#define VM_EXEC 0x4
#define S_IFMT 0170000
#define S_IFDIR 0040000
#define S_IFREG 0100000
#define S_ISUID 04000
#define S_ISGID 02000
#define S_IXGRP 00010
#define S_PRIVATE (1 << 9)
#define ATTR_TIMES_SET (1 << 16)
#define ATTR_TOUCH (1 << 17)
#define RENAME_EXCHANGE 0x2
#define MNT_NS_INTERNAL ((__u64)-22)

#define EPERM 1
#define ENOMEM 12
#define EACCES 13
#define EXDEV 18
#define MAX_ERRNO 4095

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct __kernel_timespec {
    long long tv_sec, tv_nsec;
};

struct list_head {
    struct list_head *next;
};

struct qstr {
    __u32 len;
    const unsigned char *name;
};

struct inode {
    unsigned short i_mode;
    unsigned int i_flags;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    struct inode *d_inode;
    struct super_block *d_sb;
};

struct vfsmount {
    struct dentry *mnt_root;
    struct super_block *mnt_sb;
};

struct ns_common {
    unsigned int inum;
};

/* A kernel has at most one of `seq` and `is_anon`. */
struct mnt_namespace {
    struct ns_common ns;
    __u64 seq;
    _Bool is_anon;
    struct mount *root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
    struct list_head mnt_mounts;
    struct list_head mnt_child;
    struct mnt_namespace *mnt_ns;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    unsigned int f_flags;
    unsigned int f_mode;
};

/* From Linux 6.7, the file of a layer below an overlay. It starts with its struct file. */
struct backing_file {
    struct path user_path;
};

struct iattr {
    unsigned int ia_valid;
};

struct linux_binprm {
    struct file *file;
};

struct vm_area_struct {
    unsigned long vm_flags;
    struct file *vm_file;
};

struct socket {
    struct sock *sk;
};

struct unix_sock {
    struct path path;
};

struct kernfs_node {
    __u64 id;
};

struct cgroup {
    int level;
    struct kernfs_node *kn;
    struct cgroup *ancestors[];
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct nsproxy {
    struct mnt_namespace *mnt_ns;
};

struct task_struct {
    struct css_set *cgroups;
    struct nsproxy *nsproxy;
    __u64 start_time;
};

#pragma clang attribute pop
