/*
 * Runs at build time, and writes the sandbox's seccomp filter to standard output.
 *
 * The filter has two halves. The first refuses certain arguments. What it lets pass goes on to
 * the second, which allows only listed calls, so a call that a later kernel adds is refused.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define NUMBERS 1024 /* no call has a higher number */

/* Every call of any other ABI, x32 among them, is refused. */
#if defined(__x86_64__)
static const uint32_t architectures[] = {SCMP_ARCH_X86_64, SCMP_ARCH_X86};
#elif defined(__aarch64__)
static const uint32_t architectures[] = {SCMP_ARCH_AARCH64};
#else
#error "the seccomp filter is not written for this architecture"
#endif

/*
 * Each has a space on both sides. A name that only some architectures have is skipped on the rest.
 */
static const char allowed[] =
    /* Descriptors */
    " read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek _llseek close "
    "close_range dup dup2 dup3 pipe pipe2 fcntl fcntl64 ioctl flock fsync fdatasync sync syncfs "
    "sync_file_range fadvise64 fadvise64_64 readahead fallocate sendfile sendfile64 splice tee "
    "copy_file_range select _newselect pselect6 pselect6_time64 poll ppoll ppoll_time64 "
    "epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2 "
    "inotify_init inotify_init1 inotify_add_watch inotify_rm_watch io_setup io_destroy io_submit "
    "io_cancel io_getevents "
    /* Files. openat2 is missing because its mode is out of a filter's sight. */
    "open openat creat stat lstat fstat newfstatat stat64 lstat64 fstat64 fstatat64 statx statfs "
    "fstatfs statfs64 fstatfs64 access faccessat faccessat2 getdents getdents64 getcwd chdir "
    "fchdir mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat readlink readlinkat "
    "unlink unlinkat rename renameat renameat2 truncate ftruncate truncate64 ftruncate64 chmod "
    "fchmod fchmodat chown fchown lchown fchownat chown32 fchown32 lchown32 umask utime utimes "
    "futimesat utimensat utimensat_time64 getxattr lgetxattr fgetxattr listxattr llistxattr "
    "flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr "
    /* Memory */
    "brk mmap mmap2 munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall "
    "munlockall membarrier pkey_alloc pkey_free pkey_mprotect get_mempolicy map_shadow_stack "
    /* Processes. clone3 is missing for the same reason as openat2. */
    "fork vfork clone unshare execve execveat exit exit_group wait4 waitid waitpid getpid getppid "
    "gettid getpgid getpgrp setpgid getsid setsid prctl arch_prctl personality set_tid_address "
    "set_robust_list get_robust_list rseq set_thread_area get_thread_area futex "
    "futex_time64 futex_waitv getrlimit ugetrlimit setrlimit prlimit64 getrusage times getpriority "
    "setpriority nice ioprio_get ioprio_set getcpu sched_yield sched_getaffinity sched_setaffinity "
    "sched_getparam sched_setparam sched_getscheduler sched_setscheduler sched_getattr "
    "sched_setattr sched_get_priority_max sched_get_priority_min sched_rr_get_interval pidfd_open "
    "sched_rr_get_interval_time64 pidfd_send_signal restart_syscall uname sysinfo getrandom "
    /* Debuggers, which see only the sandbox's processes, and further confinement */
    "ptrace process_vm_readv process_vm_writev seccomp landlock_create_ruleset landlock_add_rule "
    "landlock_restrict_self "
    /* Identity */
    "getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid "
    "setresuid setresgid setfsuid setfsgid setgroups getuid32 geteuid32 getgid32 getegid32 "
    "getresuid32 getresgid32 getgroups32 setuid32 setgid32 setreuid32 setregid32 setresuid32 "
    "setresgid32 setfsuid32 setfsgid32 setgroups32 capget capset "
    /* Signals and time */
    "kill tkill tgkill pause alarm sigaction sigreturn sigprocmask sigaltstack rt_sigaction "
    "rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait "
    "rt_sigtimedwait_time64 rt_sigqueueinfo rt_tgsigqueueinfo signalfd signalfd4 time gettimeofday "
    "clock_gettime clock_gettime64 clock_getres clock_getres_time64 nanosleep clock_nanosleep "
    "clock_nanosleep_time64 getitimer setitimer timer_create timer_delete timer_gettime "
    "timer_gettime64 timer_settime timer_settime64 timer_getoverrun timerfd_create timerfd_gettime "
    "timerfd_gettime64 timerfd_settime timerfd_settime64 "
    /* Sockets, and the sandbox's own IPC namespace */
    "socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername "
    "getsockopt setsockopt send recv sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg "
    "recvmmsg_time64 shmget shmat shmdt shmctl semget semop semtimedop semtimedop_time64 semctl "
    "msgget msgsnd msgrcv msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify "
    "mq_timedsend_time64 mq_timedreceive_time64 mq_getsetattr socketcall ipc ";

/* These exist everywhere, so "not permitted" explains more than "not implemented". */
static const char *const forbidden[] = {
    "mount",  "umount2", "pivot_root",  "chroot",      "setns",       "bpf",   "perf_event_open",
    "keyctl", "add_key", "request_key", "userfaultfd", "sethostname", "reboot"};

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "seccomp filter: %s: %s\n", what, strerror(-result));
        exit(1);
    }
}

static scmp_filter_ctx begin(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

    check(filter ? 0 : -ENOMEM, "start");
    ARRAY_EACH (architecture, architectures)
        if (*architecture != seccomp_arch_native())
            check(seccomp_arch_add(filter, *architecture), "architecture");
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)), "other ABIs");
    return filter;
}

#define HAS_BITS(argument, bits) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits, bits)

static void refuse(scmp_filter_ctx filter, int error, const char *name, unsigned count,
                   const struct scmp_arg_cmp *conditions)
{
    check(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(error), seccomp_syscall_resolve_name(name),
                                 count, conditions),
          name);
}

/* A nosuid mount does not keep the bits from being set, and outside the sandbox they are live. */
static void refuse_mode_bit(scmp_filter_ctx filter, unsigned bit)
{
    static const struct {
        const char *name;
        unsigned mode;
        bool has_flags;
    } calls[] = {{"chmod", 1, false}, {"fchmod", 1, false}, {"fchmodat", 2, false},
                 {"creat", 1, false}, {"mknod", 1, false},  {"mknodat", 2, false},
                 {"open", 2, true},   {"openat", 3, true}};
    static const unsigned creating[] = {O_CREAT, O_TMPFILE & ~O_DIRECTORY};

    ARRAY_EACH (call, calls) {
        struct scmp_arg_cmp both[2] = {HAS_BITS(call->mode, bit)};

        if (!call->has_flags) {
            refuse(filter, EPERM, call->name, 1, both);
            continue;
        }
        ARRAY_EACH (flag, creating) {
            both[1] = HAS_BITS(call->mode - 1, *flag);
            refuse(filter, EPERM, call->name, 2, both);
        }
    }
}

/*
 * Some families, vsock for one, ignore network namespaces. The 32-bit socketcall() hides its
 * arguments, so libseccomp makes these rules refuse every socket made that way.
 */
static void refuse_sockets(scmp_filter_ctx filter)
{
    for (int family = 0; family < AF_NETLINK; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            refuse(filter, EAFNOSUPPORT, "socket", 1, &SCMP_A0(SCMP_CMP_EQ, family));
    refuse(filter, EAFNOSUPPORT, "socket", 1, &SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    refuse(filter, EAFNOSUPPORT, "socketpair", 1, &SCMP_A0(SCMP_CMP_NE, AF_UNIX));

    /* Of netlink only routing, and of IP none of the rarer transports. */
    struct scmp_arg_cmp netlink[] = {SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_NE, 0)};
    refuse(filter, EAFNOSUPPORT, "socket", 2, netlink);
    static const int families[] = {AF_INET, AF_INET6};
    ARRAY_EACH (family, families) {
        struct scmp_arg_cmp rare[] = {SCMP_A0(SCMP_CMP_EQ, *family),
                                      SCMP_A2(SCMP_CMP_GT, IPPROTO_ICMPV6)};

        refuse(filter, EAFNOSUPPORT, "socket", 2, rare);
    }
}

static scmp_filter_ctx refusals(void)
{
    static const unsigned namespaces[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,   CLONE_NEWNET,
                                          CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP};
    static const unsigned typing[] = {TIOCSTI, TIOCLINUX, TIOCSETD};
    scmp_filter_ctx filter = begin();

    ARRAY_EACH (name, forbidden)
        refuse(filter, EPERM, *name, 0, NULL);
    ARRAY_EACH (flag, namespaces) {
        refuse(filter, EPERM, "clone", 1, &HAS_BITS(0, *flag));
        refuse(filter, EPERM, "unshare", 1, &HAS_BITS(0, *flag));
    }
    /* The kernel reads only the low half of the request. */
    ARRAY_EACH (request, typing)
        refuse(filter, EPERM, "ioctl", 1, &SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, *request));
    refuse_mode_bit(filter, S_ISUID);
    refuse_mode_bit(filter, S_ISGID);
    refuse_sockets(filter);
    return filter;
}

/* All that is refused to gVisor's own processes, which have tighter filters of their own. */
static scmp_filter_ctx mode_refusals(void)
{
    scmp_filter_ctx filter = begin();

    refuse_mode_bit(filter, S_ISUID);
    refuse_mode_bit(filter, S_ISGID);
    return filter;
}

struct program {
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

static void emit(struct program *program, struct sock_filter instruction)
{
    check(program->length < COUNT(program->code) ? 0 : -E2BIG, "length");
    program->code[program->length++] = instruction;
}

/* Writes the first half, in which allowing means going on to the second. */
static void emit_refusals(struct program *program, scmp_filter_ctx filter)
{
    FILE *file = tmpfile();

    check(file ? seccomp_export_bpf(filter, fileno(file)) : -EIO, "export");
    rewind(file);
    program->length = fread(program->code, sizeof(*program->code), COUNT(program->code), file);
    check(program->length > 0 ? 0 : -EIO, "read back");
    fclose(file);
    seccomp_release(filter);
    for (size_t i = 0; i < program->length; i++)
        if (program->code[i].code == (BPF_RET | BPF_K) && program->code[i].k == SCMP_ACT_ALLOW)
            program->code[i] =
                (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, program->length - i - 1);
}

/* A call that libseccomp does not know would be left out of the filter without a word. */
static void check_names(void)
{
    char names[sizeof(allowed)], *cursor = memcpy(names, allowed, sizeof(allowed));

    for (const char *name; (name = strsep(&cursor, " "));)
        if (*name && seccomp_syscall_resolve_name(name) == __NR_SCMP_ERROR)
            check(-ENOSYS, name);
}

static bool is_listed(const char *name)
{
    char word[64];

    snprintf(word, sizeof(word), " %s ", name);
    return strstr(allowed, word);
}

static bool is_allowed(uint32_t architecture, int number, bool memfd)
{
    char *name = seccomp_syscall_resolve_num_arch(architecture, number);
    bool found = name && (is_listed(name) || (memfd && text_is(name, "memfd_create")));

    free(name);
    return found;
}

/*
 * Calls are refused and allowed in turn from each of `starts`. This searches the runs from low to
 * high, and returns where the search begins. The refusing return is at `ends`, and the other next.
 */
static size_t emit_search(struct program *program, const uint32_t *starts, size_t low, size_t high,
                          size_t ends)
{
    size_t middle = (low + high + 1) / 2, at = program->length;

    if (low == high)
        return ends + low % 2;
    check(ends - at <= UINT8_MAX ? 0 : -E2BIG, "jump");
    emit(program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, starts[middle], 0, 0));
    program->code[at].jf = emit_search(program, starts, low, middle - 1, ends) - at - 1;
    program->code[at].jt = emit_search(program, starts, middle, high, ends) - at - 1;
    return at;
}

/*
 * libseccomp would test each call by itself. Testing runs of numbers gives a quarter of the
 * instructions, and the kernel compiles the filter for every sandbox.
 */
static void emit_permissions(struct program *program, uint32_t architecture, bool memfd)
{
    uint32_t starts[NUMBERS + 2] = {0};
    size_t last = 0;

    for (int number = 0; number <= NUMBERS; number++)
        if ((number < NUMBERS && is_allowed(architecture, number, memfd)) != last % 2)
            starts[++last] = number;
    emit(program, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                                               offsetof(struct seccomp_data, arch)));
    emit(program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, architecture, 1, 0));
    size_t skip = program->length;
    emit(program, (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, 0));
    emit(program,
         (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)));
    emit_search(program, starts, 0, last, program->length + last);
    emit(program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ERRNO(ENOSYS)));
    emit(program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ALLOW));
    program->code[skip].k = program->length - skip - 1;
}

int main(int argc, char **argv)
{
    static struct program program;

    check(argc == 2 ? 0 : -EINVAL, "give with-memfd, without-memfd or modes");
    check_names();
    bool modes = text_is(argv[1], "modes");
    emit_refusals(&program, modes ? mode_refusals() : refusals());
    for (size_t i = 0; !modes && i < COUNT(architectures); i++)
        emit_permissions(&program, architectures[i], text_is(argv[1], "with-memfd"));
    emit(&program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K,
                                                modes ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(ENOSYS)));
    fwrite(program.code, sizeof(*program.code), program.length, stdout);
    return fflush(stdout) != 0 || ferror(stdout);
}
