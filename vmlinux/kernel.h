/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * The kernel's types and constants, as far as the programs read them. Members are found by name
 * when a program loads, so their order here, and all that is left out, does not matter.
 */
#pragma once

#include <linux/types.h>

#define FMODE_READ 0x1
#define FMODE_WRITE 0x2
#define FMODE_EXEC 0x20 /* in f_flags, when the kernel opens a program */
#define FMODE_OPENED 0x80000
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
#define ATTR_SIZE (1 << 3)
#define ATTR_FILE (1 << 13)
#define ATTR_OPEN (1 << 15)
#define ATTR_TIMES_SET (1 << 16)
#define ATTR_TOUCH (1 << 17)
#define MNT_READONLY 0x40
#define MNT_INTERNAL 0x4000
#define MNT_NS_INTERNAL (0ULL - 22)
#define PROC_SUPER_MAGIC 0x9fa0
#define TMPFS_MAGIC 0x01021994
#define FUSE_SUPER_MAGIC 0x65735546
#define PF_IO_WORKER 0x10
#define CAP_SYS_ADMIN 21

#define EPERM 1
#define ENOMEM 12
#define EACCES 13
#define EXDEV 18
#define MAX_ERRNO 4095

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct __kernel_timespec {
    long long tv_sec, tv_nsec;
};

struct qstr {
    __u32 len;
    const unsigned char *name;
};

struct inode {
    unsigned short i_mode;
    unsigned int i_flags;
    unsigned int i_generation;
};

struct super_block {
    unsigned long s_magic;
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
    int mnt_flags;
};

struct ns_common {
    unsigned int inum;
};

/* A kernel has at most one of `seq` and `is_anon`. */
struct mnt_namespace {
    struct ns_common ns;
    __u64 seq;
    _Bool is_anon;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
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
    struct file *ia_file;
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
    struct sock *peer;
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

struct user_namespace {
    int level;
};

/* A set of capabilities is two words or one, and begins with the same bits in either form. */
typedef struct {
    __u64 val;
} kernel_cap_t;

struct cred {
    kernel_cap_t cap_effective;
    struct user_namespace *user_ns;
};

struct fs_struct {
    struct path root;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct hlist_head {
    struct hlist_node *first;
};

struct hlist_node {
    struct hlist_node *next;
};

/* The first of `tasks` leads to the first of `pid_links` in the thread that has this id. */
struct pid {
    struct hlist_head tasks[1];
};

struct proc_inode {
    struct pid *pid;
    unsigned int fd;
    struct inode vfs_inode;
};

struct task_struct {
    unsigned int flags;
    struct css_set *cgroups;
    struct nsproxy *nsproxy;
    const struct cred *real_cred, *cred;
    struct fs_struct *fs;
    struct files_struct *files;
    struct hlist_node pid_links[1];
    __u64 start_time;
};

#pragma clang attribute pop
