#include "gateway/confine.h"

#include <linux/landlock.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/only_calls.h"

/* Every right over files that Landlock's first version knows. seccomp refuses the later ones. */
#define FILE_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)

static int confine_files(void)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = FILE_RIGHTS};
    SCOPED_FD ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

    if (ruleset < 0)
        return errno == ENOSYS || errno == EOPNOTSUPP ? 0 : fail_errno("cannot use Landlock");
    SCOPED_FD hosts = open("/etc/hosts", O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {LANDLOCK_ACCESS_FS_READ_FILE, hosts};

    if ((hosts >= 0 &&
         syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0) ||
        syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return fail_errno("cannot apply Landlock");
    return 0;
}

static int confine_calls(void)
{
    static const int calls[] = {
        SCMP_SYS(read),          SCMP_SYS(write),        SCMP_SYS(readv),
        SCMP_SYS(writev),        SCMP_SYS(recvfrom),     SCMP_SYS(sendto),
        SCMP_SYS(recvmsg),       SCMP_SYS(sendmsg),      SCMP_SYS(splice),
        SCMP_SYS(epoll_wait),    SCMP_SYS(epoll_pwait),  SCMP_SYS(epoll_ctl),
        SCMP_SYS(accept4),       SCMP_SYS(connect),      SCMP_SYS(shutdown),
        SCMP_SYS(close),         SCMP_SYS(getsockname),  SCMP_SYS(getsockopt),
        SCMP_SYS(setsockopt),    SCMP_SYS(pipe2),        SCMP_SYS(fstat),
        SCMP_SYS(newfstatat),    SCMP_SYS(lseek),        SCMP_SYS(brk),
        SCMP_SYS(munmap),        SCMP_SYS(mremap),       SCMP_SYS(madvise),
        SCMP_SYS(futex),         SCMP_SYS(getrandom),    SCMP_SYS(getpid),
        SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(restart_syscall),
        SCMP_SYS(rt_sigreturn),  SCMP_SYS(exit),         SCMP_SYS(exit_group),
        SCMP_SYS(poll),          SCMP_SYS(ppoll),
    };
    static const struct narrowed_call narrowed[] = {
        {SCMP_SYS(socket), {0, SCMP_CMP_EQ, AF_INET, 0}},
        {SCMP_SYS(socket), {0, SCMP_CMP_EQ, AF_INET6, 0}},
        {SCMP_SYS(mmap), {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}},
        {SCMP_SYS(mprotect), {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}},
        {SCMP_SYS(openat), {2, SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY}},
        {SCMP_SYS(fcntl), {1, SCMP_CMP_LE, F_SETFL, 0}},
        {SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_SETPIPE_SZ, 0}},
        {SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_GET_SEALS, 0}},
    };

    return allow_only_calls(calls, COUNT(calls), narrowed, COUNT(narrowed));
}

int confine(void)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno("cannot give up privileges");
    TRY(confine_files());
    return confine_calls();
}
