/*
 * Linked into a copy of bailey-guest with --wrap, to stand for a guest that has been taken over. It
 * holds no rule, and its commands are the guest's own root with every capability. They have the
 * wire at descriptor 100, and at 101 the answers to file requests that they sent there.
 */
#include <linux/fuse.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/text.h"
#include "enforce/bind.h"
#include "enforce/confine.h"
#include "enforce/spawn.h"
#include "vm/guest/sandbox.h"

#define WIRE_FD 100
#define ANSWERS_FD 101
#define OWN_REQUEST (1ULL << 63)
#define CAPABILITIES 40

/* mk/microvm.mk finds the functions to wrap by this macro. */
#define WRAP(name) extern __typeof__(name) __real_##name, __wrap_##name

static int fuse = -1, answers = -1;

WRAP(guest_sandbox_start);
int __wrap_guest_sandbox_start(const struct guest *guest, struct guest_sandbox *out)
{
    int ends[2];

    if (pipe(ends) < 0 || dup2(guest->port, WIRE_FD) < 0 || dup2(ends[0], ANSWERS_FD) < 0)
        abort();
    TRY(__real_guest_sandbox_start(guest, out));
    answers = ends[1];
    fuse = out->fuse;
    return 0;
}

WRAP(write);
ssize_t __wrap_write(int fd, const void *data, size_t size)
{
    bool is_own = fd == fuse && ((const struct fuse_out_header *)data)->unique & OWN_REQUEST;

    return __real_write(is_own ? answers : fd, data, size);
}

WRAP(close_range);
int __wrap_close_range(unsigned first, unsigned last, int flags)
{
    return __real_close_range(first, last < WIRE_FD ? last : WIRE_FD - 1, flags);
}

WRAP(spawn);
pid_t __wrap_spawn(uint64_t namespaces, int cgroup, int *pidfd)
{
    return __real_spawn(namespaces & ~(uint64_t)CLONE_NEWUSER, cgroup, pidfd);
}

WRAP(file_write);
int __wrap_file_write(int dir, const char *path, const char *text)
{
    return text_ends_with(path, "_map") || text_ends_with(path, ".max")
               ? 0
               : __real_file_write(dir, path, text);
}

WRAP(binding_set_table);
int __wrap_binding_set_table(struct binding *binding, const struct bly_table *table)
{
    binding->entry.flags = 0;
    return __real_binding_set_table(binding, table);
}

/* The init is told that it has given up its rights. */
WRAP(confine_calls);
int __wrap_confine_calls(struct blob filter, unsigned flags, int *listener)
{
    scmp_filter_ctx lies = seccomp_init(SCMP_ACT_ALLOW);

    (void)filter, (void)flags;
    *listener = epoll_create1(0);
    return seccomp_rule_add(lies, SCMP_ACT_ERRNO(0), SCMP_SYS(capset), 0)
               ?: seccomp_rule_add(lies, SCMP_ACT_ERRNO(0), SCMP_SYS(setresuid), 0)
               ?: seccomp_rule_add(lies, SCMP_ACT_ERRNO(0), SCMP_SYS(prctl), 2,
                                   SCMP_A0(SCMP_CMP_EQ, PR_CAPBSET_DROP),
                                   SCMP_A1(SCMP_CMP_LE, CAPABILITIES))
               ?: seccomp_load(lies);
}
