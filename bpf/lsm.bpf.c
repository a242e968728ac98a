// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
/* File and exec rules, and confinement. These run for the whole host but decide only in a sandbox.
 */
#include <linux/fs.h>

#include "ioctls.h"
#include "judge.h"
#include "raw.h"

char licence[] SEC("license") = "Dual MIT/GPL";

/* Later kernels pass inode_setattr one more argument, in front. The loader says which is which. */
const volatile __u32 setattr_dentry_argument = 0;

/* Read as a number, so that one program fits the hook's types on every kernel. */
BLY_INLINE __u64 argument(const __u64 *arguments, __u32 index)
{
    return PEEK(__u64, (__u64)(arguments + index));
}

/* The verifier must see that a hook returns 0 or an errno, whatever arithmetic clang chose. */
BLY_INLINE int bounded(long result)
{
    barrier_var(result);
    if (result > 0)
        return -EACCES;
    barrier_var(result);
    return result < -MAX_ERRNO ? -EACCES : (int)result;
}

/* Defines a program whose body runs only for a task in a sandbox. */
#define HOOK(name, operation)                                                                      \
    BLY_INLINE int on_##name(const __u64 *arguments, struct attempt *attempt);                     \
    SEC("lsm/" #name) int name(const __u64 *arguments)                                             \
    {                                                                                              \
        struct attempt attempt;                                                                    \
                                                                                                   \
        return begin(&attempt, operation) ? bounded(on_##name(arguments, &attempt)) : 0;           \
    }                                                                                              \
    BLY_INLINE int on_##name(const __u64 *arguments __attribute__((unused)),                       \
                             struct attempt *attempt)

/*
 * Defines programs that run with a function of the kernel's, and add to a sandboxed task's trail.
 * The kernel skips a tracing program while another task is preempted inside it on the same CPU,
 * which would deny what the policy allows. So there are three alike, and any one will do.
 */
#define TRACER(when, function, copy)                                                               \
    SEC(#when "/" #function) int function##_##copy(const __u64 *arguments)                         \
    {                                                                                              \
        __u32 level;                                                                               \
        struct trail *trail = find_file_binding(&level) ? current_trail() : 0;                     \
                                                                                                   \
        if (trail)                                                                                 \
            on_##function(arguments, trail);                                                       \
        return 0;                                                                                  \
    }

#define TRACE(when, function)                                                                      \
    BLY_INLINE void on_##function(const __u64 *arguments, struct trail *trail);                    \
    TRACER(when, function, first)                                                                  \
    TRACER(when, function, second)                                                                 \
    TRACER(when, function, third)                                                                  \
    BLY_INLINE void on_##function(const __u64 *arguments, struct trail *trail)

/* One of these two comes before each change of times, size or attributes. */
TRACE(fentry, mnt_want_write)
{
    note_written_mount(trail, argument(arguments, 0));
}

TRACE(fentry, mnt_want_write_file)
{
    note_written_mount(trail, READ(file, argument(arguments, 0), f_path.mnt));
}

/* It finds the socket at a unix address. Its result follows its three arguments. */
TRACE(fexit, kern_path)
{
    if ((int)argument(arguments, 3) == 0)
        trail->looked_up = place_of_path(argument(arguments, 2));
}

HOOK(inode_follow_link, BLY_OP_READ)
{
    if (!(attempt->flags & BLY_BIND_FROM_EXEC) || !is_descriptor_link(argument(arguments, 0)))
        return 0;
    struct trail *trail = current_trail();
    if (!trail)
        return -ENOMEM;
    note_descriptor(trail, linked_file(argument(arguments, 1)));
    return 0;
}

BLY_INLINE bool is_setuid(__u64 mode)
{
    return (mode & S_IFMT) == S_IFREG &&
           ((mode & S_ISUID) || (mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP));
}

/* 0 for what is not a guest's file from its host. */
BLY_INLINE __u32 generation_of(const struct attempt *attempt, __u64 dentry)
{
    if (!(attempt->flags & BLY_BIND_GUEST) ||
        READ(super_block, READ(dentry, dentry, d_sb), s_magic) != FUSE_SUPER_MAGIC)
        return 0;
    return READ(inode, READ(dentry, dentry, d_inode), i_generation);
}

/* The empty file or folder that is mounted over a hidden one. No task can make such a mount. */
BLY_INLINE bool is_stand_in(const struct attempt *attempt, __u64 file)
{
    __u64 mount = READ(file, file, f_path.mnt);
    __u32 mode = READ(inode, READ(file, file, f_inode), i_mode);

    if (generation_of(attempt, READ(file, file, f_path.dentry)) & BLY_GENERATION_STAND_IN)
        return true;
    return (mode == (S_IFREG | BLY_STAND_IN_FILE) || mode == (S_IFDIR | BLY_STAND_IN_FOLDER)) &&
           READ(vfsmount, mount, mnt_root) == READ(file, file, f_path.dentry) &&
           READ(super_block, READ(vfsmount, mount, mnt_sb), s_magic) == TMPFS_MAGIC &&
           (READ(vfsmount, mount, mnt_flags) & MNT_READONLY);
}

#define CGROUP2_SUPER_MAGIC 0x63677270

/* An ordinary user owns the cgroups around a binder's, and a write there would lead out of it. */
BLY_INLINE bool is_cgroup_file(__u64 file)
{
    return READ(super_block, READ(dentry, READ(file, file, f_path.dentry), d_sb), s_magic) ==
           CGROUP2_SUPER_MAGIC;
}

/* O_TRUNC is judged here, since kernels differ in which hook sees it. */
HOOK(file_open, BLY_OP_READ)
{
    /* This hook runs most often, and its argument has the same type on every kernel. */
    const struct file *opened = (const void *)arguments[0];
    __u32 flags = opened->f_flags, mode = opened->f_mode | (flags & O_TRUNC ? FMODE_WRITE : 0);
    bool writes = mode & FMODE_WRITE;

    attempt->mode = mode & (FMODE_READ | FMODE_WRITE);
    if (writes)
        attempt->operation = flags & O_TRUNC ? BLY_OP_TRUNCATE : BLY_OP_WRITE;
    else if (flags & FMODE_EXEC)
        attempt->operation = BLY_OP_EXEC;
    struct place place = {mount_of((__u64)opened->f_path.mnt), (__u64)opened->f_path.dentry};
    struct bly_verdict verdict = judge(attempt, place, writes ? BLY_WRITE : BLY_READ);
    if (verdict.allowed && !writes)
        return 0;
    __u64 file = argument(arguments, 0);
    if (!writes && !(attempt->flags & BLY_BIND_FROM_EXEC) && is_stand_in(attempt, file))
        return 0;
    /* Writing through a shared mapping would change such a file and keep its bits. */
    if (writes && !(attempt->flags & BLY_BIND_FROM_EXEC) &&
        is_setuid(READ(inode, READ(file, file, f_inode), i_mode)))
        verdict = bly_deny(BLY_RULE_SETUID);
    if (writes && !(attempt->flags & BLY_BIND_FROM_EXEC) && is_cgroup_file(file))
        verdict = bly_deny(BLY_RULE_CONFINED);
    return conclude(attempt, verdict);
}

/* The place of the dentry that follows a folder's path among a hook's arguments. */
BLY_INLINE struct place entry_at(const __u64 *arguments, __u32 index)
{
    return (struct place){mount_of(READ(path, argument(arguments, index), mnt)),
                          argument(arguments, index + 1)};
}

#define ENTRY_HOOK(name, operation)                                                                \
    HOOK(name, operation)                                                                          \
    {                                                                                              \
        return judge_change(attempt, entry_at(arguments, 0));                                      \
    }

ENTRY_HOOK(path_mknod, BLY_OP_CREATE)
ENTRY_HOOK(path_mkdir, BLY_OP_CREATE)
ENTRY_HOOK(path_unlink, BLY_OP_REMOVE)
ENTRY_HOOK(path_rmdir, BLY_OP_REMOVE)

HOOK(path_symlink, BLY_OP_CREATE)
{
    struct bly_verdict verdict = judge(attempt, entry_at(arguments, 0), BLY_WRITE);

    /* In place of a folder above a protected name, it would choose what that name holds. */
    if (verdict.allowed && attempt->walk.match.found.guard)
        verdict = bly_deny(attempt->walk.match.found.guard);
    return conclude(attempt, verdict);
}

#define PATH_HOOK(name, operation)                                                                 \
    HOOK(name, operation)                                                                          \
    {                                                                                              \
        return judge_change(attempt, place_of_path(argument(arguments, 0)));                       \
    }

PATH_HOOK(path_chmod, BLY_OP_CHMOD)
PATH_HOOK(path_chown, BLY_OP_CHOWN)

/* The kernel has checked that both names are on one mount, which in a guest says too little. */
BLY_FUNCTION int judge_move(struct attempt *attempt, __u64 old, __u64 new_folder, __u64 new)
{
    __u64 mount = mount_of(READ(path, new_folder, mnt));

    if (!attempt)
        return -EACCES;
    if (generation_of(attempt, READ(dentry, old, d_parent)) !=
        generation_of(attempt, READ(dentry, new, d_parent)))
        return -EXDEV;
    /* If audit mode excuses the old name, the new one is still judged and reported. */
    int refusal = judge_change(attempt, (struct place){mount, old});
    if (refusal)
        return refusal;
    struct bly_end from = {0}, to = {0};
    bly_end_of(&attempt->walk.match, &from);
    struct bly_verdict verdict = judge(attempt, (struct place){mount, new}, BLY_WRITE);
    if (!verdict.allowed)
        return conclude(attempt, verdict);

    bly_end_of(&attempt->walk.match, &to);
    verdict = bly_decide_move(
        &from, &to, (READ(inode, READ(dentry, old, d_inode), i_mode) & S_IFMT) == S_IFDIR);
    if (verdict.rule == from.guard || verdict.rule == from.pattern_guard)
        attempt->walk.leaf.dentry = old;
    refusal = conclude(attempt, verdict);
    /*
     * Told that the move crosses devices, mv and its like copy, and each file is judged by itself.
     * A folder with a protected path in it stays: mv would empty it of all but that path, and fail.
     */
    return refusal && !from.guard ? -EXDEV : refusal;
}

HOOK(path_rename, BLY_OP_RENAME)
{
    int result =
        judge_move(attempt, argument(arguments, 1), argument(arguments, 2), argument(arguments, 3));

    if (result == 0 && (argument(arguments, 4) & RENAME_EXCHANGE))
        return judge_move(attempt, argument(arguments, 3), argument(arguments, 0),
                          argument(arguments, 1));
    return result;
}

HOOK(path_link, BLY_OP_LINK)
{
    return judge_move(attempt, argument(arguments, 0), argument(arguments, 1),
                      argument(arguments, 2));
}

/*
 * Times and size. Before Linux 6.2, only this hook can tell ftruncate() from truncate(). Mode and
 * owner have hooks of their own, and O_TRUNC has been judged with its open.
 */
HOOK(inode_setattr, BLY_OP_ATTRIBUTES)
{
    __u64 changes = argument(arguments, setattr_dentry_argument + 1);
    __u32 valid = READ(iattr, changes, ia_valid);

    if (!(valid & (ATTR_SIZE | ATTR_TIMES_SET | ATTR_TOUCH)) || (valid & ATTR_OPEN))
        return 0;
    if (valid & ATTR_SIZE)
        attempt->operation = BLY_OP_TRUNCATE;
    if (valid & ATTR_FILE)
        return judge_open_file(attempt, READ(iattr, changes, ia_file));
    if (!(valid & ATTR_TIMES_SET))
        attempt->mode = FMODE_WRITE;
    return judge_dentry(attempt, argument(arguments, setattr_dentry_argument));
}

#define ATTRIBUTE_HOOK(name, dentry_argument)                                                      \
    HOOK(name, BLY_OP_ATTRIBUTES)                                                                  \
    {                                                                                              \
        return judge_dentry(attempt, argument(arguments, dentry_argument));                        \
    }

ATTRIBUTE_HOOK(inode_setxattr, 1)
ATTRIBUTE_HOOK(inode_removexattr, 1)
ATTRIBUTE_HOOK(inode_set_acl, 1)
ATTRIBUTE_HOOK(inode_remove_acl, 1)
ATTRIBUTE_HOOK(inode_file_setattr, 0)

/* An ioctl on a device, a pipe or a socket does not reach the filesystem that holds its name. */
BLY_INLINE int judge_ioctl(struct attempt *attempt, __u64 file, __u32 request)
{
    __u32 type = READ(inode, READ(file, file, f_inode), i_mode) & S_IFMT;

    if ((type != S_IFREG && type != S_IFDIR) || !may_change_file(request))
        return 0;
    return judge_open_file(attempt, file);
}

#define IOCTL_HOOK(name)                                                                           \
    HOOK(name, BLY_OP_ATTRIBUTES)                                                                  \
    {                                                                                              \
        return judge_ioctl(attempt, argument(arguments, 0), argument(arguments, 1));               \
    }

IOCTL_HOOK(file_ioctl)
IOCTL_HOOK(file_ioctl_compat)

/* A socket has the path of whoever bound it, which need not be the one that the task used. */
BLY_INLINE int judge_socket(struct attempt *attempt, __u64 sock)
{
    __u64 dentry = READ(unix_sock, sock, path.dentry);

    return dentry ? judge_change(attempt, looked_up_place(dentry)) : 0;
}

HOOK(unix_stream_connect, BLY_OP_SOCKET)
{
    return judge_socket(attempt, argument(arguments, 1));
}

/* Runs when a datagram socket connects, and then for each datagram, which names no path. */
HOOK(unix_may_send, BLY_OP_SOCKET)
{
    __u64 receiver = READ(socket, argument(arguments, 1), sk);

    if (READ(unix_sock, READ(socket, argument(arguments, 0), sk), peer) == receiver)
        return 0;
    return judge_socket(attempt, receiver);
}

/* Runs for a script and again for its interpreter. */
HOOK(bprm_check_security, BLY_OP_EXEC)
{
    __u64 file = READ(linux_binprm, argument(arguments, 0), file);
    struct bly_verdict verdict = judge(attempt, place_of_file(file), BLY_EXEC);

    if ((attempt->flags & BLY_BIND_FROM_EXEC) && !mark_entered(bpf_get_current_task_btf()))
        return -ENOMEM;
    if (verdict.allowed && (attempt->flags & BLY_BIND_REPORT_ALLOWED))
        report(attempt, verdict.rule, 1, 0);
    return conclude(attempt, verdict);
}

/*
 * The child of a container's process is the container's too. A task's trail is made here because a
 * tracing program cannot make it while another task is preempted in such a call.
 */
SEC("lsm/task_alloc")
int task_alloc(struct task_struct *const *arguments)
{
    __u32 level;

    if (find_file_binding(&level))
        trail_of(arguments[0]);
    const struct bly_binding *binding = find_binding(0, false, BLY_BIND_FROM_EXEC, &level);
    if (!binding || is_runtime(0, binding->entered_before, false))
        return 0;
    return bounded(mark_entered(arguments[0]) ? 0 : -ENOMEM);
}

/* The dynamic loader runs a program by mapping it. */
BLY_INLINE int judge_mapping(struct attempt *attempt, __u64 file, __u64 protection)
{
    /* Shared anonymous memory is backed by a private file, and is as much code as any memory. */
    if (!file || !(protection & PROT_EXEC) ||
        (READ(inode, READ(file, file, f_inode), i_flags) & S_PRIVATE))
        return 0;
    return conclude(attempt, judge_mapped(attempt, file));
}

HOOK(mmap_file, BLY_OP_LOAD)
{
    return judge_mapping(attempt, argument(arguments, 0), argument(arguments, 2));
}

HOOK(file_mprotect, BLY_OP_LOAD)
{
    __u64 area = argument(arguments, 0);

    if (READ(vm_area_struct, area, vm_flags) & VM_EXEC)
        return 0;
    return judge_mapping(attempt, READ(vm_area_struct, area, vm_file), argument(arguments, 2));
}

#define FORBIDDEN_HOOK(name, operation)                                                            \
    HOOK(name, operation)                                                                          \
    {                                                                                              \
        return conclude(attempt, bly_deny(BLY_RULE_CONFINED));                                     \
    }

FORBIDDEN_HOOK(sb_mount, BLY_OP_MOUNT)
FORBIDDEN_HOOK(sb_remount, BLY_OP_MOUNT)
FORBIDDEN_HOOK(sb_umount, BLY_OP_MOUNT)
FORBIDDEN_HOOK(sb_pivotroot, BLY_OP_MOUNT)
FORBIDDEN_HOOK(move_mount, BLY_OP_MOUNT)
FORBIDDEN_HOOK(bpf, BLY_OP_BPF)

BLY_INLINE bool is_inside(const struct attempt *attempt, __u64 task)
{
    __u64 cgroup = READ(css_set, READ(task_struct, task, cgroups), dfl_cgrp);
    __u64 ancestors = cgroup + OFFSET(cgroup, ancestors);

    if (READ(cgroup, cgroup, level) < attempt->level)
        return false;
    __u64 ancestor = PEEK(__u64, ancestors + sizeof(__u64) * attempt->level);
    return READ(kernfs_node, READ(cgroup, ancestor, kn), id) == attempt->cgroup;
}

#define OUTWARD_HOOK(name, operation)                                                              \
    HOOK(name, operation)                                                                          \
    {                                                                                              \
        if (is_inside(attempt, argument(arguments, 0)))                                            \
            return 0;                                                                              \
        return conclude(attempt, bly_deny(BLY_RULE_CONFINED));                                     \
    }

OUTWARD_HOOK(ptrace_access_check, BLY_OP_TRACE)
OUTWARD_HOOK(task_kill, BLY_OP_SIGNAL)

/* These sockets write whole frames, which no cgroup program sees. So audit mode excuses none. */
SEC("lsm/socket_create")
int socket_create(const __u64 *arguments)
{
    __u32 level;

    if (!writes_frames(argument(arguments, 0)))
        return 0;
    const struct bly_binding *binding = find_binding(0, false, BLY_BIND_CONTAINER, &level);
    if (!binding)
        return 0;
    struct bly_event event = raw_socket_event();
    name_task(&event);
    send_event(binding, &event, sizeof(event));
    return -EPERM;
}
