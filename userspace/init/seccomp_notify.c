/*
 * A call that could do harm never goes on to the kernel from here, since what its arguments point
 * to could change after they were looked at. The init does the harmless part itself, with no more
 * rights than the command has, or it refuses and says so.
 */
#include "init/seccomp_notify.h"

#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/fd.h"
#include "base/text.h"
#include "init/processes.h"

/* From the kernel's headers, which this C library lacks. */
struct notification {
    uint64_t id;
    uint32_t pid, flags;
    int32_t number;
    uint32_t architecture;
    uint64_t instruction, arguments[6];
};

struct response {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};

struct added_fd {
    uint64_t id;
    uint32_t flags, source, number, file_flags;
};

#define NOTIFY_RECEIVE ((int)_IOWR('!', 0, struct notification))
#define NOTIFY_SEND ((int)_IOWR('!', 1, struct response))
#define NOTIFY_ADD_FD ((int)_IOW('!', 3, struct added_fd))
#define RESPONSE_CONTINUE 1
#define ADD_FD_AND_SEND 2
#define ARCHITECTURE_I386 0x40000003
#define MEMFD_CLOEXEC 1
#define MEMFD_SEALABLE 0xa /* either of the two about seals */
#define MEMFD_EXEC 0x10

/* Only a real memory file takes seals, so a stand-in is marked, and has them in its mode. */
#define STAND_IN_MODE (S_ISVTX | 0600)
#define SEALS 077

#ifndef SYS_chmod
#define SYS_chmod (-1)
#endif

int seccomp_listener = -1;
static unsigned reported;
static bool only_modes;

static void respond(uint64_t id, int error, uint32_t flags)
{
    ioctl(seccomp_listener, NOTIFY_SEND, &(struct response){id, 0, -error, flags});
}

static void refuse(const struct notification *call, enum refused_call what)
{
    char path[32], program[32] = "";

    if (!(reported & 1U << what) && !only_modes) {
        reported |= 1U << what;
        snprintf(path, sizeof(path), "/proc/%u/comm", call->pid);
        file_read(AT_FDCWD, path, program, sizeof(program));
        tell_supervisor(frame_of_text(FRAME_REFUSED, what, program));
    }
    respond(call->id, EPERM, 0);
}

/* A read stops at the first page that is not mapped, and gives what came before. */
static bool read_text(const struct notification *call, int argument, char *text, size_t size)
{
    struct iovec ours = {text, size};
    struct iovec theirs = {(void *)(uintptr_t)call->arguments[argument], size}; // NOLINT: not ours
    ssize_t length = process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0);

    return length > 0 && memchr(text, '\0', length);
}

/* For a descriptor that only names its file. Returns an errno. */
static int chmod_opened(int fd, mode_t mode)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return chmod(path, mode) < 0 ? errno : 0;
}

/*
 * The dynamic loader would run a real memory file, even a sealed one, and no mount or Landlock rule
 * covers that. A file with no name in /dev/shm can do no more than any other file there.
 */
static int give_memory_file(const struct notification *call)
{
    uint32_t flags = call->arguments[1];
    char name[256];

    /* Chromium asks with every flag set, and aborts on an answer that no kernel would give. */
    if (flags & ~(MEMFD_CLOEXEC | MEMFD_SEALABLE | MEMFD_EXEC))
        return EINVAL;
    if (flags & MEMFD_EXEC)
        return EACCES;
    /* .NET keeps its compiled code in this one, and does without only if there is none. */
    if (read_text(call, 0, name, sizeof(name)) && text_is(name, "doublemapper"))
        return ENOSYS;
    SCOPED_FD file = open("/dev/shm", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file < 0 || fchmod(file, STAND_IN_MODE | (flags & MEMFD_SEALABLE ? 0 : F_SEAL_SEAL)) < 0)
        return ENOSYS;
    struct added_fd added = {call->id, ADD_FD_AND_SEND, file, 0,
                             flags & MEMFD_CLOEXEC ? O_CLOEXEC : 0};
    return ioctl(seccomp_listener, NOTIFY_ADD_FD, &added) < 0 ? errno : 0;
}

/*
 * Programs such as Wasmtime do without a memory file, but fail if one cannot be sealed. A seal is
 * not enforced: it guards against processes that a sandbox does not keep apart anyway.
 */
static void answer_for_seals(const struct notification *call)
{
    uint32_t added = call->arguments[2];
    struct stat status;
    char path[48];

    snprintf(path, sizeof(path), "/proc/%u/fd/%d", call->pid, (int)call->arguments[0]);
    SCOPED_FD file = open(path, O_PATH | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0 || status.st_nlink ||
        (status.st_mode & ~SEALS) != (S_IFREG | STAND_IN_MODE))
        return respond(call->id, 0, RESPONSE_CONTINUE);
    if ((int)call->arguments[1] == F_GET_SEALS)
        ioctl(seccomp_listener, NOTIFY_SEND,
              &(struct response){.id = call->id, .value = status.st_mode & SEALS});
    else if (added & ~SEALS)
        respond(call->id, EINVAL, 0);
    else if (status.st_mode & F_SEAL_SEAL)
        respond(call->id, EPERM, 0);
    else
        respond(call->id, chmod_opened(file, status.st_mode | added), 0);
}

struct mode_change {
    uint64_t id;
    int file;
    mode_t mode;
};

/* This call is notified too, so it is made on a thread while the init goes on listening. */
static void *change_mode(void *context)
{
    SCOPED_FREE struct mode_change *change = context;
    int error = chmod_opened(change->file, change->mode);

    close(change->file);
    respond(change->id, error, 0);
    return NULL;
}

/* Opens what a chmod is about. `name` is the argument with its path, or -1. */
static int open_target(const struct notification *call, int folder, int name)
{
    char text[PATH_MAX] = "", path[PATH_MAX + 48];

    errno = EPERM;
    if (name >= 0 && (!read_text(call, name, text, sizeof(text)) || !*text))
        return -1;
    const char *own = text_after(text, "/proc/self/") ?: text_after(text, "/proc/thread-self/");
    if (own)
        snprintf(path, sizeof(path), "/proc/%u/%s", call->pid, own);
    else if (*text != '/' && folder == AT_FDCWD)
        snprintf(path, sizeof(path), "/proc/%u/cwd/%s", call->pid, text);
    else if (*text != '/')
        snprintf(path, sizeof(path), "/proc/%u/fd/%d%s%s", call->pid, folder, *text ? "/" : "",
                 text);
    return open(own || *text != '/' ? path : text, O_PATH | O_CLOEXEC);
}

/*
 * On a folder the setgid bit only chooses the group of new files, so one that has it may keep it.
 * Packages set both bits as a matter of course, so for root the rest of the mode is set without.
 */
static void change_mode_safely(const struct notification *call, int folder, int name, int mode)
{
    SCOPED_FD target = open_target(call, folder, name);
    bool drops_bits = only_modes || getuid() == 0;
    struct stat status = {0};
    pthread_t thread;

    if (drops_bits && target < 0 && errno != EPERM)
        return respond(call->id, errno, 0);
    fstat(target, &status);
    mode_t wanted = call->arguments[mode],
           refused = wanted & (S_ISUID | S_ISGID) &
                     ~(S_ISDIR(status.st_mode) ? status.st_mode & S_ISGID : 0);
    if (!status.st_mode || (refused && !drops_bits))
        return refuse(call, REFUSED_SET_ID);
    struct mode_change *change = malloc(sizeof(*change));
    if (change)
        *change = (struct mode_change){call->id, target, wanted & ~refused};
    if (!change || pthread_create(&thread, NULL, change_mode, change) != 0) {
        free(change);
        return respond(call->id, ENOMEM, 0);
    }
    fd_take(&target);
    pthread_detach(thread);
}

/* Gives this architecture's number for a 32-bit program's call. */
static int native_number(const struct notification *call)
{
    static const short numbers[][2] = {
        {15, SYS_chmod},   {94, SYS_fchmod},   {306, SYS_fchmodat},        {356, SYS_memfd_create},
        {120, SYS_clone},  {310, SYS_unshare}, {336, SYS_perf_event_open}, {286, SYS_keyctl},
        {287, SYS_keyctl}, {288, SYS_keyctl},  {374, SYS_userfaultfd},     {55, SYS_fcntl},
        {221, SYS_fcntl}};

    if (call->architecture != ARCHITECTURE_I386)
        return call->number;
    ARRAY_EACH (pair, numbers)
        if (call->number == (*pair)[0])
            return (*pair)[1];
    return SYS_openat;
}

void seccomp_notify_serve(void)
{
    struct notification call = {0};
    int error;

    if (ioctl(seccomp_listener, NOTIFY_RECEIVE, &call) < 0)
        return;
    /* It comes from change_mode(). */
    if (syscall(SYS_tgkill, getpid(), call.pid, 0) == 0)
        return respond(call.id, 0, RESPONSE_CONTINUE);
    switch (native_number(&call)) {
    case SYS_memfd_create:
        if ((error = give_memory_file(&call)))
            respond(call.id, error, 0);
        return;
    case SYS_fcntl:
        return answer_for_seals(&call);
    case SYS_chmod:
        return change_mode_safely(&call, AT_FDCWD, 0, 1);
    case SYS_fchmod:
        return change_mode_safely(&call, (int)call.arguments[0], -1, 1);
    case SYS_fchmodat:
        return change_mode_safely(&call, (int)call.arguments[0], 1, 2);
    case SYS_clone:
    case SYS_unshare:
        return refuse(&call, REFUSED_NAMESPACE);
    case SYS_perf_event_open:
        return refuse(&call, REFUSED_PERF);
    case SYS_keyctl:
    case SYS_add_key:
    case SYS_request_key:
        return refuse(&call, REFUSED_KEYRING);
    case SYS_userfaultfd:
        return refuse(&call, REFUSED_USERFAULT);
    default: /* one that makes a file */
        return refuse(&call, REFUSED_SET_ID);
    }
}

int seccomp_notify_serve_modes(int listener)
{
    seccomp_listener = listener;
    only_modes = true;
    while (poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1) > 0 || errno == EINTR)
        seccomp_notify_serve();
    return errno;
}

void seccomp_notify_forget(void)
{
    reported = 0;
}
