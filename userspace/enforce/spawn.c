#include "enforce/spawn.h"

#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

pid_t spawn(uint64_t flags, int cgroup, int *pidfd)
{
    int fd = -1;
    struct clone_args arguments = {
        .flags = flags | CLONE_PIDFD | (cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)&fd,
        .exit_signal = flags & CLONE_PARENT ? 0 : SIGCHLD, /* a sibling gets the caller's */
        .cgroup = cgroup >= 0 ? cgroup : 0,
    };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));

    *pidfd = pid > 0 ? fd : -1;
    return pid;
}
