#include "ipc/frontend.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/only_calls.h"

#define MEMORY_MAX (256UL << 20)

/* It can open nothing and connect to nothing: it has only what it is handed. */
static int confine_calls(void)
{
    static const int calls[] = {
        SCMP_SYS(read),          SCMP_SYS(write),        SCMP_SYS(writev),
        SCMP_SYS(recvmsg),       SCMP_SYS(sendmsg),      SCMP_SYS(epoll_wait),
        SCMP_SYS(epoll_pwait),   SCMP_SYS(epoll_ctl),    SCMP_SYS(poll),
        SCMP_SYS(ppoll),         SCMP_SYS(accept4),      SCMP_SYS(shutdown),
        SCMP_SYS(close),         SCMP_SYS(pipe2),        SCMP_SYS(memfd_create),
        SCMP_SYS(lseek),         SCMP_SYS(brk),          SCMP_SYS(munmap),
        SCMP_SYS(mremap),        SCMP_SYS(madvise),      SCMP_SYS(futex),
        SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(restart_syscall),
        SCMP_SYS(rt_sigreturn),  SCMP_SYS(exit),         SCMP_SYS(exit_group),
        SCMP_SYS(recvfrom),      SCMP_SYS(getrandom),    SCMP_SYS(getpid),
    };
    static const struct narrowed_call narrowed[] = {
        /* A datagram socket could be aimed elsewhere. */
        {SCMP_SYS(socketpair), {1, SCMP_CMP_EQ, SOCK_SEQPACKET | SOCK_CLOEXEC, 0}},
        {SCMP_SYS(sendto), {4, SCMP_CMP_EQ, 0, 0}},
        {SCMP_SYS(mmap), {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}},
        {SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_SETFL, 0}},
        {SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_GET_SEALS, 0}},
    };

    return allow_only_calls(calls, COUNT(calls), narrowed, COUNT(narrowed));
}

int frontend_confine(const char *role)
{
    /* The seed comes from a device, which cannot be opened afterwards. */
    json_object_seed(0);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, role) < 0 ||
        signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
        setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_MAX, MEMORY_MAX}) < 0)
        return fail_errno("cannot protect the process");
    return confine_calls();
}

int frontend_begin(const char *role, struct message *start)
{
    TRY(frontend_confine(role));
    TRY(message_await(STDIN_FILENO, -1, start));
    return start->fd_count > 0 ? 0 : fail(EPIPE, "a frontend was given no socket");
}
