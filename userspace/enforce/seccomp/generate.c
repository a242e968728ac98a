/*
 * Runs at build time, and writes the sandbox's seccomp filter to standard output.
 *
 * The filter has two halves. The first refuses certain arguments. What it lets pass goes on to
 * the second, which allows only listed calls, so a call that a later kernel adds is refused.
 * Some refusals are left to the init: see init/seccomp_notify.c.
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

#include "base/filter_ids.h"
#include "base/text.h"

_Static_assert(AF_PACKET == AF_NETLINK + 1, "refuse_sockets() leaves no family out");

#define NUMBERS 1024 /* no call has a higher number */

/* Every call of any other ABI, x32 and 32-bit ARM among them, is refused. */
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
    "io_cancel io_getevents io_pgetevents io_pgetevents_time64 "
    /* Files. openat2 is missing because its mode is out of a filter's sight. */
    "open openat creat stat lstat fstat newfstatat stat64 lstat64 fstat64 fstatat64 statx statfs "
    "fstatfs statfs64 fstatfs64 access faccessat faccessat2 getdents getdents64 getcwd chdir "
    "fchdir mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat readlink readlinkat "
    "unlink unlinkat rename renameat renameat2 truncate ftruncate truncate64 ftruncate64 chmod "
    "fchmod fchmodat chown fchown lchown fchownat chown32 fchown32 lchown32 umask utime utimes "
    "futimesat utimensat utimensat_time64 getxattr lgetxattr fgetxattr listxattr llistxattr "
    "flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr "
    "name_to_handle_at "
    /* Memory */
    "brk mmap mmap2 munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall "
    "munlockall membarrier pkey_alloc pkey_free pkey_mprotect get_mempolicy map_shadow_stack "
    "set_mempolicy mbind remap_file_pages memfd_create "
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
    "landlock_restrict_self kcmp "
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
    "timerfd_gettime64 timerfd_settime timerfd_settime64 signal sigpending sigsuspend "
    /* Without privilege on the host, these only read the clock. */
    "adjtimex clock_adjtime clock_adjtime64 "
    /* Sockets, and the sandbox's own IPC namespace */
    "socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername "
    "getsockopt setsockopt send recv sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg "
    "recvmmsg_time64 shmget shmat shmdt shmctl semget semop semtimedop semtimedop_time64 semctl "
    "msgget msgsnd msgrcv msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify "
    "mq_timedsend_time64 mq_timedreceive_time64 mq_getsetattr socketcall ipc ";

/* These need privilege, so they fail as they do for an ordinary user outside. */
static const char *const privileged[] = {
    "mount",         "umount",        "umount2",         "pivot_root",
    "chroot",        "fsopen",        "fsconfig",        "fsmount",
    "fspick",        "open_tree",     "move_mount",      "mount_setattr",
    "setns",         "bpf",           "sethostname",     "setdomainname",
    "reboot",        "kexec_load",    "kexec_file_load", "init_module",
    "finit_module",  "delete_module", "swapon",          "swapoff",
    "acct",          "quotactl",      "quotactl_fd",     "settimeofday",
    "stime",         "clock_settime", "clock_settime64", "iopl",
    "ioperm",        "syslog",        "vhangup",         "open_by_handle_at",
    "fanotify_init", "fanotify_mark"};

/* An ordinary user may make these outside, so their refusal is reported. */
static const char *const withheld[] = {"perf_event_open", "keyctl", "add_key", "request_key",
                                       "userfaultfd"};

/*
 * The init decides, and where it cannot listen the call fails with that errno. libseccomp takes no
 * data with a notification, so this is rewritten to one afterwards.
 */
#define ASK_INIT(error) SCMP_ACT_TRACE(error)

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

static void refuse(scmp_filter_ctx filter, uint32_t action, const char *name, unsigned count,
                   const struct scmp_arg_cmp *conditions)
{
    check(seccomp_rule_add_array(filter, action, seccomp_syscall_resolve_name(name), count,
                                 conditions),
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
        uint32_t action = ASK_INIT(strstr(call->name, "chmod") ? FILTER_CHMOD : EPERM);

        if (!call->has_flags) {
            refuse(filter, action, call->name, 1, both);
            continue;
        }
        ARRAY_EACH (flag, creating) {
            both[1] = HAS_BITS(call->mode - 1, *flag);
            refuse(filter, action, call->name, 2, both);
        }
    }
}

/*
 * Some families, vsock for one, ignore network namespaces. The 32-bit socketcall() hides its
 * arguments, so libseccomp makes these rules refuse every socket made that way.
 */
static void refuse_sockets(scmp_filter_ctx filter)
{
    const uint32_t unsupported = SCMP_ACT_ERRNO(EAFNOSUPPORT);

    for (int family = 0; family < AF_NETLINK; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            refuse(filter, unsupported, "socket", 1, &SCMP_A0(SCMP_CMP_EQ, family));
    /* A packet socket needs a capability, so the kernel refuses it as it does outside. */
    refuse(filter, unsupported, "socket", 1, &SCMP_A0(SCMP_CMP_GT, AF_PACKET));
    refuse(filter, unsupported, "socketpair", 1, &SCMP_A0(SCMP_CMP_NE, AF_UNIX));

    /* Of netlink only routing, and of IP none of the rarer transports. */
    struct scmp_arg_cmp netlink[] = {SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_NE, 0)};
    refuse(filter, unsupported, "socket", 2, netlink);
    static const int families[] = {AF_INET, AF_INET6};
    ARRAY_EACH (family, families) {
        struct scmp_arg_cmp rare[] = {SCMP_A0(SCMP_CMP_EQ, *family),
                                      SCMP_A2(SCMP_CMP_GT, IPPROTO_ICMPV6)};

        refuse(filter, unsupported, "socket", 2, rare);
    }
}

static void refuse_memory_files(scmp_filter_ctx filter)
{
    static const unsigned commands[] = {F_ADD_SEALS, F_GET_SEALS};

    refuse(filter, ASK_INIT(ENOSYS), "memfd_create", 0, NULL);
    ARRAY_EACH (command, commands) {
        struct scmp_arg_cmp is_it = SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, *command);

        refuse(filter, ASK_INIT(EINVAL), "fcntl", 1, &is_it);
        refuse(filter, ASK_INIT(EINVAL), "fcntl64", 1, &is_it);
    }
}

static scmp_filter_ctx refusals(bool memfd)
{
    static const unsigned namespaces[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,   CLONE_NEWNET,
                                          CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP};
    static const unsigned typing[] = {TIOCSTI, TIOCLINUX, TIOCSETD};
    scmp_filter_ctx filter = begin();

    ARRAY_EACH (name, privileged)
        refuse(filter, SCMP_ACT_ERRNO(EPERM), *name, 0, NULL);
    ARRAY_EACH (name, withheld)
        refuse(filter, ASK_INIT(EPERM), *name, 0, NULL);
    if (!memfd)
        refuse_memory_files(filter);
    ARRAY_EACH (flag, namespaces) {
        refuse(filter, ASK_INIT(EPERM), "clone", 1, &HAS_BITS(0, *flag));
        refuse(filter, ASK_INIT(EPERM), "unshare", 1, &HAS_BITS(0, *flag));
    }
    /* The kernel reads only the low half of the request. */
    ARRAY_EACH (request, typing)
        refuse(filter, SCMP_ACT_ERRNO(EPERM), "ioctl", 1,
               &SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, *request));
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
    check(fseek(file, 0, SEEK_SET) < 0 ? -errno : 0, "rewind");
    program->length = fread(program->code, sizeof(*program->code), COUNT(program->code), file);
    check(program->length > 0 ? 0 : -EIO, "read back");
    fclose(file);
    seccomp_release(filter);
    for (size_t i = 0; i < program->length; i++) {
        struct sock_filter *at = &program->code[i];

        if (at->code == (BPF_RET | BPF_K) && at->k == SCMP_ACT_ALLOW)
            *at = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, program->length - i - 1);
        if (at->code == (BPF_RET | BPF_K) && (at->k & SECCOMP_RET_ACTION_FULL) == ASK_INIT(0))
            at->k = SECCOMP_RET_USER_NOTIF | (at->k & SECCOMP_RET_DATA);
    }
}

static void emit_load(struct program *program, size_t offset)
{
    emit(program, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
}

static void emit_if_equal(struct program *program, uint32_t value, uint8_t then, uint8_t otherwise)
{
    emit(program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise));
}

/*
 * Only the sandbox's own ids are mapped, so the kernel would answer EINVAL for any other, where a
 * user outside gets EPERM. libseccomp cannot compare one argument twice.
 */
static void emit_id_refusals(struct program *program)
{
    static const struct {
        const char *name, *arguments; /* u for a user, and g for a group */
    } calls[] = {{"chown", ".ug"},     {"lchown", ".ug"},  {"fchown", ".ug"},
                 {"fchownat", "..ug"}, {"setuid", "u"},    {"setgid", "g"},
                 {"setreuid", "uu"},   {"setregid", "gg"}, {"setresuid", "uuu"},
                 {"setresgid", "ggg"}};

    emit_load(program, offsetof(struct seccomp_data, arch));
    size_t skip = program->length;
    emit_if_equal(program, seccomp_arch_native(), 0, 0);
    ARRAY_EACH (call, calls) {
        size_t first = strspn(call->arguments, "."), end = strlen(call->arguments);
        int number = seccomp_syscall_resolve_name(call->name);

        if (number < 0) /* arm64 has only the newer of some calls */
            continue;
        emit_load(program, offsetof(struct seccomp_data, nr));
        emit_if_equal(program, number, 0, 4 * (end - first));
        for (size_t i = first; i < end; i++) {
            emit_load(program, offsetof(struct seccomp_data, args) + i * sizeof(uint64_t));
            emit_if_equal(program, UINT32_MAX, 2, 0);
            emit_if_equal(program, call->arguments[i] == 'u' ? FILTER_OWN_UID : FILTER_OWN_GID, 1,
                          0);
            emit(program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ERRNO(EPERM)));
        }
    }
    program->code[skip].jf = program->length - skip - 1;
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

static bool is_allowed(uint32_t architecture, int number)
{
    char *name = seccomp_syscall_resolve_num_arch(architecture, number);
    bool found = name && is_listed(name);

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
static void emit_permissions(struct program *program, uint32_t architecture)
{
    uint32_t starts[NUMBERS + 2] = {0};
    size_t last = 0;

    for (int number = 0; number <= NUMBERS; number++)
        if ((number < NUMBERS && is_allowed(architecture, number)) != last % 2)
            starts[++last] = number;
    emit_load(program, offsetof(struct seccomp_data, arch));
    emit_if_equal(program, architecture, 1, 0);
    size_t skip = program->length;
    emit(program, (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, 0));
    emit_load(program, offsetof(struct seccomp_data, nr));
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
    emit_refusals(&program, modes ? mode_refusals() : refusals(text_is(argv[1], "with-memfd")));
    if (!modes)
        emit_id_refusals(&program);
    for (size_t i = 0; !modes && i < COUNT(architectures); i++)
        emit_permissions(&program, architectures[i]);
    emit(&program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K,
                                                modes ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(ENOSYS)));
    fwrite(program.code, sizeof(*program.code), program.length, stdout);
    return fflush(stdout) != 0 || ferror(stdout);
}
