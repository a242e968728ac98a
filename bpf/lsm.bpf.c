// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
/* File and exec rules, and confinement. These run for the whole host but decide only in a sandbox.
 */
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

BLY_INLINE bool is_setuid(__u64 mode)
{
    return (mode & S_IFMT) == S_IFREG &&
           ((mode & S_ISUID) || (mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP));
}

/* O_TRUNC is judged here, since kernels differ in which hook sees it. */
HOOK(file_open, BLY_OP_READ)
{
    __u64 file = argument(arguments, 0), flags = READ(file, file, f_flags);
    bool writes = (READ(file, file, f_mode) & FMODE_WRITE) || (flags & O_TRUNC);

    if (writes)
        attempt->operation = flags & O_TRUNC ? BLY_OP_TRUNCATE : BLY_OP_WRITE;
    else if (flags & FMODE_EXEC)
        attempt->operation = BLY_OP_EXEC;
    struct bly_verdict verdict = judge_file(attempt, file, writes ? BLY_WRITE : BLY_READ);
    /* Writing through a shared mapping would change such a file and keep its bits. */
    if (writes && !(attempt->flags & BLY_BIND_FROM_EXEC) &&
        is_setuid(READ(inode, READ(file, file, f_inode), i_mode)))
        verdict = bly_deny(BLY_RULE_SETUID);
    return conclude(attempt, verdict);
}

/* For hooks whose arguments start with a folder's path and a dentry in it. */
BLY_INLINE struct bly_verdict judge_entry(const __u64 *arguments, struct attempt *attempt)
{
    return judge(attempt, READ(path, argument(arguments, 0), mnt), argument(arguments, 1),
                 BLY_WRITE);
}

#define ENTRY_HOOK(name, operation)                                                                \
    HOOK(name, operation)                                                                          \
    {                                                                                              \
        return conclude(attempt, judge_entry(arguments, attempt));                                 \
    }

ENTRY_HOOK(path_mknod, BLY_OP_CREATE)
ENTRY_HOOK(path_mkdir, BLY_OP_CREATE)
ENTRY_HOOK(path_unlink, BLY_OP_REMOVE)
ENTRY_HOOK(path_rmdir, BLY_OP_REMOVE)

HOOK(path_symlink, BLY_OP_CREATE)
{
    struct bly_verdict verdict = judge_entry(arguments, attempt);

    /* In place of a folder above a protected name, it would choose what that name holds. */
    if (verdict.allowed && attempt->walk.match.found.guard)
        verdict = bly_deny(attempt->walk.match.found.guard);
    return conclude(attempt, verdict);
}

#define PATH_HOOK(name, operation)                                                                 \
    HOOK(name, operation)                                                                          \
    {                                                                                              \
        __u64 path = argument(arguments, 0);                                                       \
                                                                                                   \
        return conclude(                                                                           \
            attempt, judge(attempt, READ(path, path, mnt), READ(path, path, dentry), BLY_WRITE));  \
    }

PATH_HOOK(path_truncate, BLY_OP_TRUNCATE)
PATH_HOOK(path_chmod, BLY_OP_CHMOD)
PATH_HOOK(path_chown, BLY_OP_CHOWN)

/* The kernel has checked that both names are on one mount. */
BLY_INLINE int judge_move(struct attempt *attempt, __u64 vfsmount, __u64 old, __u64 new)
{
    struct bly_verdict verdict = judge(attempt, vfsmount, old, BLY_WRITE);

    /* If audit mode excuses the old name, the new one is still judged and reported. */
    int refusal = conclude(attempt, verdict);
    if (refusal)
        return refusal;
    struct bly_end from = bly_end_of(&attempt->walk.match);
    verdict = judge(attempt, vfsmount, new, BLY_WRITE);
    if (!verdict.allowed)
        return conclude(attempt, verdict);

    struct bly_end to = bly_end_of(&attempt->walk.match);
    verdict = bly_decide_move(
        from, to, (READ(inode, READ(dentry, old, d_inode), i_mode) & S_IFMT) == S_IFDIR);
    if (verdict.rule == from.guard || verdict.rule == from.pattern_guard)
        attempt->walk.leaf.dentry = old;
    return conclude(attempt, verdict);
}

HOOK(path_rename, BLY_OP_RENAME)
{
    __u64 vfsmount = READ(path, argument(arguments, 0), mnt);
    int result = judge_move(attempt, vfsmount, argument(arguments, 1), argument(arguments, 3));

    if (result == 0 && (argument(arguments, 4) & RENAME_EXCHANGE))
        return judge_move(attempt, vfsmount, argument(arguments, 3), argument(arguments, 1));
    return result;
}

HOOK(path_link, BLY_OP_LINK)
{
    return judge_move(attempt, READ(path, argument(arguments, 1), mnt), argument(arguments, 0),
                      argument(arguments, 2));
}

/* Mode, owner and size have hooks that know the mount; times do not. */
HOOK(inode_setattr, BLY_OP_ATTRIBUTES)
{
    __u32 first = setattr_dentry_argument;

    if (!(READ(iattr, argument(arguments, first + 1), ia_valid) & (ATTR_TIMES_SET | ATTR_TOUCH)))
        return 0;
    return conclude(attempt, judge_everywhere(attempt, argument(arguments, first)));
}

/* An access list is one of these attributes, and setting it changes the mode. */
#define ATTRIBUTE_HOOK(name)                                                                       \
    HOOK(name, BLY_OP_ATTRIBUTES)                                                                  \
    {                                                                                              \
        return conclude(attempt, judge_everywhere(attempt, argument(arguments, 1)));               \
    }

ATTRIBUTE_HOOK(inode_setxattr)
ATTRIBUTE_HOOK(inode_removexattr)
ATTRIBUTE_HOOK(inode_set_acl)
ATTRIBUTE_HOOK(inode_remove_acl)

/* A socket remembers the mount of whoever bound it, which need not be one of the sandbox's. */
BLY_INLINE int judge_socket(struct attempt *attempt, __u64 sock)
{
    __u64 dentry = READ(unix_sock, sock, path.dentry);

    return dentry ? conclude(attempt, judge_everywhere(attempt, dentry)) : 0;
}

HOOK(unix_stream_connect, BLY_OP_SOCKET)
{
    return judge_socket(attempt, argument(arguments, 1));
}

HOOK(unix_may_send, BLY_OP_SOCKET)
{
    return judge_socket(attempt, READ(socket, argument(arguments, 1), sk));
}

/* Runs for a script and again for its interpreter. */
HOOK(bprm_check_security, BLY_OP_EXEC)
{
    __u64 file = READ(linux_binprm, argument(arguments, 0), file);
    struct bly_verdict verdict = judge_file(attempt, file, BLY_EXEC);

    if ((attempt->flags & BLY_BIND_FROM_EXEC) && !mark_entered(bpf_get_current_task_btf()))
        return -ENOMEM;
    if (verdict.allowed && (attempt->flags & BLY_BIND_REPORT_ALLOWED))
        report(attempt, verdict.rule, 1, 0);
    return conclude(attempt, verdict);
}

/* The child of a container's process is the container's too. */
SEC("lsm/task_alloc")
int task_alloc(struct task_struct *const *arguments)
{
    __u32 level;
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
    __u64 ancestors = cgroup + bpf_core_field_offset(struct cgroup, ancestors);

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
