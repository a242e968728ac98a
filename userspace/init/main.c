/*
 * Process 1 of a sandbox. It is as confined as the commands that it starts and holds nothing of
 * the caller's. When it ends, the kernel ends the rest.
 *
 * A failure that it cannot report is its exit status, as an errno.
 *
 * With the argument "join" a runtime has started it, and it confines itself. With "guest" a
 * microVM has, and it has only its user left to take. With "keep" it is process 1 of the namespace
 * around that runtime's processes, and only reaps them. With "modes" it runs beside a kernel of the
 * sandbox's own, and takes the setuid bit off what that writes.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/path.h"
#include "init/freezer.h"
#include "init/join.h"
#include "init/oom_score.h"
#include "init/processes.h"
#include "init/pump.h"
#include "init/seccomp_notify.h"

#define LINGER_MILLISECONDS 5
#define OWN_WATCHED 3

static void on_frame(int signals, int console)
{
    struct frame frame;
    int result = channel_receive(CHANNEL_FD, &frame);

    if (result < 0)
        _exit(result == -EPIPE ? 0 : -result);
    if (frame.type == FRAME_SPAWN)
        processes_spawn(&frame, console);
    else if (frame.type == FRAME_SIGNAL)
        processes_signal(&frame);
    else if (frame.type == FRAME_RESIZE)
        processes_resize(&frame);
    else if (frame.type == FRAME_FILES)
        processes_start_file_worker(&frame, signals);
    else if (frame.type == FRAME_CONNECT && frame.fd_count)
        pumps_add_connection(frame.fds[0], frame.value);
    else if (frame.type == FRAME_FREEZE && frame.fd_count)
        freeze_while_open(frame.fds[0]);
    frame_release(&frame);
}

static int serve(int signals, int console)
{
    struct pollfd *watched = NULL;
    struct signalfd_siginfo info;
    size_t room = 0;

    for (bool lingering = false;;) {
        size_t count = OWN_WATCHED + pumps_count();

        if ((!watched || count > room) &&
            !(watched =
                  realloc(watched, (room = 2 * count) * sizeof(*watched)))) // NOLINT: it then ends
            return ENOMEM;
        watched[0] = (struct pollfd){CHANNEL_FD, POLLIN, 0};
        watched[1] = (struct pollfd){signals, POLLIN, 0};
        watched[2] = (struct pollfd){seccomp_listener, POLLIN, 0};
        pumps_watch(watched + OWN_WATCHED);
        if (poll(watched, count, lingering ? LINGER_MILLISECONDS : -1) < 0 && errno != EINTR)
            return errno;
        pumps_serve(watched + OWN_WATCHED, count - OWN_WATCHED);
        if (watched[2].revents)
            seccomp_notify_serve();
        if ((watched[1].revents && read(signals, &info, sizeof(info)) > 0) || lingering)
            lingering = processes_tend();
        if (watched[0].revents)
            on_frame(signals, console);
    }
}

/* It outlasts the runtime, and so keeps the mounts for the next. */
static int keep(void)
{
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    do
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
    while (sigwaitinfo(&children, NULL) > 0 || errno == EINTR);
    return errno;
}

/* Returns a signalfd for its children. */
static int set_up(const char *mode, int *console)
{
    bool joins = strcmp(mode, "join") == 0;
    sigset_t children, blocked;

    if (joins && join_supervisor(console) < 0)
        _exit(1);
    oom_score_open();
    seccomp_listener = (int)strtol(getenv(LISTENER_VARIABLE) ?: "-1", NULL, 10);
    const char *failed = joins ? join_confine(&seccomp_listener) : *mode ? join_guest() : NULL;
    if (failed)
        return fail_errno("%s", failed);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    /* A child takes the terminal from the background, and gVisor spares process 1 no signal. */
    sigfillset(&blocked);
    /* Once, for every command: under gVisor each of these calls is slow. */
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    int signals = signalfd(-1, &children, SFD_CLOEXEC);
    /* Commands have this same user. Not being dumpable keeps them out of its memory and files. */
    if (signals < 0 || sigprocmask(SIG_SETMASK, &blocked, NULL) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "bailey-init") < 0 ||
        (getuid() == 0 && capabilities_set(CAPABILITIES_OF_ROOT | CAPABILITIES_OF_INIT, 0) < 0) ||
        fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        (seccomp_listener >= 0 && fcntl(seccomp_listener, F_SETFD, FD_CLOEXEC) < 0))
        return fail_errno("the init cannot set itself up");
    return signals;
}

/* An image may have a symlink there, which must not lead the supervisor elsewhere. */
static int add_folder(struct frame *frame, enum own_folder which, const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return errno == EACCES || errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
    frame->fds[frame->fd_count++] = fd;
    frame->value |= (int32_t)which;
    return 0;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    int console = -1;

    if (strcmp(mode, "keep") == 0)
        return keep();
    if (strcmp(mode, "modes") == 0)
        return seccomp_notify_serve_modes(STDIN_FILENO);
    /* It ends a task by killing every process that it can see. */
    if (getpid() != 1)
        return EPERM;
    int signals = set_up(mode, &console);
    if (signals < 0) {
        tell_supervisor(frame_of_result(signals));
        return 1;
    }
    struct frame ready = {.type = FRAME_READY};
    if (!*mode && (add_folder(&ready, FOLDER_WORKSPACE, WORKSPACE) < 0 ||
                   add_folder(&ready, FOLDER_HOME, getenv(HOME_VARIABLE) ?: "") < 0))
        return errno;
    tell_supervisor(ready);
    frame_release(&ready);
    join_warm_up();
    return serve(signals, console);
}
