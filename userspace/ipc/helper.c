#include "ipc/helper.h"

#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define PROGRAM_BYTES_MAX (256 << 20)

#define PROGRAM_PATH_SIZE (PATH_MAX + NAME_MAX)

static int find_program(const char *name, char path[PROGRAM_PATH_SIZE], int flags)
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);
    char *slash = length > 0 ? memrchr(path, '/', length) : NULL;

    if (!slash)
        return fail_errno("cannot find %s", name);
    snprintf(slash + 1, NAME_MAX, "%s", name);
    int fd = open(path, flags | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot open %s, which must lie beside bailey", path) : fd;
}

static int open_program(const char *name, int flags)
{
    return find_program(name, (char[PROGRAM_PATH_SIZE]){0}, flags);
}

int helper_locate(const char *name, struct arena *arena, const char **out)
{
    char path[PROGRAM_PATH_SIZE];
    SCOPED_FD fd = find_program(name, path, O_PATH);

    TRY(fd);
    NEED(*out = arena_strdup(arena, path));
    return 0;
}

void helper_note(const char *name, struct stat *out)
{
    SCOPED_FD fd = open_program(name, O_PATH);

    if (fd < 0 || fstat(fd, out) < 0)
        *out = (struct stat){0};
}

int helper_load(const char *name, struct arena *arena, struct blob *out)
{
    SCOPED_FD fd = open_program(name, O_RDONLY);

    TRY(fd);
    return fd_read_all(arena, fd, PROGRAM_BYTES_MAX, out);
}

static bool is_unchanged(int fd, const struct stat *noted)
{
    struct stat now;

    return fstat(fd, &now) == 0 && now.st_dev == noted->st_dev && now.st_ino == noted->st_ino &&
           now.st_ctim.tv_sec == noted->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == noted->st_ctim.tv_nsec;
}

/* What runs is a copy that was checked after it was made, so no write can slip in between. */
static int copy_unchanged(const char *name, const struct stat *noted)
{
    SCOPED_FD fd = open_program(name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    SCOPED_ARENA scratch = {0};
    struct blob content = {0};

    TRY(fd);
    if (is_unchanged(fd, noted))
        TRY(fd_read_all(&scratch, fd, PROGRAM_BYTES_MAX, &content));
    if (!content.data || !is_unchanged(fd, noted))
        return fail(ESTALE,
                    "%s has changed since the task began, and the task may have written it; start "
                    "the task again with the rule",
                    name);
    return memory_program(name, content);
}

int helper_open(const char *name, const struct stat *noted)
{
    return noted ? copy_unchanged(name, noted) : open_program(name, O_PATH);
}

int helper_close_others(const int *kept, size_t kept_count)
{
    for (unsigned from = STDERR_FILENO + 1;;) {
        unsigned next = UINT_MAX;

        for (size_t i = 0; i < kept_count; i++)
            if ((unsigned)kept[i] >= from && (unsigned)kept[i] < next)
                next = kept[i];
        if (next > from && close_range(from, next - 1, 0) < 0)
            return -1;
        if (next == UINT_MAX)
            return 0;
        from = next + 1;
    }
}

pid_t helper_fork(struct helper_setup setup, struct helper *out)
{
    int ends[2], pidfd = -1;
    sigset_t none;

    if (socketpair(AF_UNIX, (setup.stream ? SOCK_STREAM : SOCK_SEQPACKET) | SOCK_CLOEXEC, 0, ends) <
        0)
        return fail_errno("cannot make a socket pair");
    SCOPED_FD ours = ends[0];
    SCOPED_FD theirs = ends[1];
    pid_t pid = setup.place ? setup.fork_into(setup.place, &pidfd) : fork();
    if (pid < 0)
        return fail_errno("cannot start a process");
    if (pid > 0) {
        if (pidfd < 0 && (pidfd = pidfd_open(pid, 0)) < 0)
            return fail_errno("cannot watch a process");
        *out = (struct helper){pidfd, fd_take(&ours)};
        return pid;
    }
    /* Standard output is the command's alone, and a reader of it must not wait for a helper. */
    if (dup2(theirs, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ||
        helper_close_others(setup.kept, setup.kept_count) < 0 ||
        (setup.name && prctl(PR_SET_NAME, setup.name) < 0)) {
        say("cannot give a helper its descriptors: %s", strerror(errno));
        _exit(1);
    }
    fd_take(&ours);
    fd_take(&theirs);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}

static int become(uid_t uid, gid_t gid, const char *name)
{
    if ((name ? initgroups(name, gid) : setgroups(0, NULL)) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0)
        return fail_errno("cannot become user %u", uid);
    return 0;
}

int helper_drop_privilege(enum helper_role role, const struct caller *caller)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (role == HELPER_OWNER && (!caller->privileged || caller_is_root(caller)))
        return 0;
    if (role == HELPER_OWNER) {
        if (setenv("HOME", caller->home, 1) < 0 || setenv("USER", caller->name, 1) < 0 ||
            setenv("LOGNAME", caller->name, 1) < 0)
            return fail_errno("cannot set the environment");
        TRY(become(caller->uid, caller->gid, caller->name));
    } else if (caller->privileged) {
        TRY(become(HELPER_USER, HELPER_USER, NULL));
    }
    return syscall(SYS_capset, &header, none) < 0 ? fail_errno("cannot drop capabilities") : 0;
}

static int become_program(int program, const char *name, enum helper_role role,
                          const struct caller *caller)
{
    bool confined = role == HELPER_CONFINED;

    /* In a session of its own, Ctrl-C at the terminal is the command's and not the gateway's. */
    if (confined && (setsid() < 0 || chdir("/") < 0))
        return fail_errno("cannot detach %s", name);
    TRY(helper_drop_privilege(role, caller));
    execveat(program, "", (char *[]){(char *)name, NULL}, confined ? (char *[]){NULL} : environ,
             AT_EMPTY_PATH);
    return fail_errno("cannot run %s", name);
}

pid_t helper_run(int program, enum helper_role role, const struct caller *caller,
                 struct helper_setup setup, struct helper *out)
{
    setup.kept = &program;
    setup.kept_count = 1;
    pid_t pid = helper_fork(setup, out);

    if (pid != 0)
        return pid;
    become_program(program, setup.name, role, caller);
    say("%s", error_message());
    _exit(1);
}

bool helper_stop(struct helper *helper, int patience)
{
    siginfo_t status = {0};

    fd_close(&helper->socket);
    if (helper->process < 0)
        return true;
    struct pollfd ended = {.fd = helper->process, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&ended, 1, patience)) <= 0)
        pidfd_send_signal(helper->process, SIGKILL, NULL, 0);
    TEMP_FAILURE_RETRY(waitid(P_PIDFD, helper->process, &status, WEXITED));
    fd_close(&helper->process);
    return status.si_code == CLD_EXITED && status.si_status == 0;
}

void helper_close(struct helper *helper)
{
    fd_close(&helper->process);
    fd_close(&helper->socket);
}
