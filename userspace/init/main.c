/*
 * Process 1 of a sandbox. It is as confined as the commands that it starts and holds nothing of
 * the caller's. It reaps orphans and passes signals on. When it ends, the kernel ends the rest.
 *
 * A failure that it cannot report is its exit status, as an errno.
 *
 * With the argument "join" a runtime has started it, and it confines itself. With "keep" it is
 * process 1 of the namespace around that runtime's processes, and only waits for them.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init/channel.h"
#include "init/join.h"
#include "init/port_forward.h"

struct init {
    pid_t command;    /* 0 when none is running */
    int terminal;     /* the sandbox's side of the command's terminal, or -1 */
    int console;      /* the one terminal that gVisor takes from the host, or -1 */
    int port_forward; /* or -1 */
};

/* Why a command did not start. */
struct start_failure {
    int error;
    int of_program; /* else its folder or streams were the trouble */
};

/* The child shares the init's memory until it runs the command, and the init waits meanwhile. */
struct launch {
    const struct init *init;
    const struct exec_request *request;
    const int *passed;
    char **script_arguments; /* for the init to free */
    struct start_failure refusal;
};

/* Without a supervisor the sandbox must not go on. */
static void tell(struct message message)
{
    int result = channel_send(CHANNEL_FD, &message);

    if (result < 0)
        _exit(-result);
}

static void tell_failure(int error, const char *what)
{
    tell((struct message){
        .type = MESSAGE_FAILED, .value = error, .size = strlen(what), .bytes = (char *)what});
}

static void tell_with_fd(enum message_type type, int fd)
{
    tell((struct message){.type = type, .fds = {fd}, .fd_count = fd >= 0});
    close(fd);
}

/* The init leads the session, so that the command's group has a parent in it and can be stopped. */
static void open_terminal(struct init *init)
{
    if (init->console >= 0) {
        init->terminal = fcntl(init->console, F_DUPFD_CLOEXEC, 0);
        tell((struct message){.type = MESSAGE_TERMINAL});
        return;
    }
    int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master >= 0 && unlockpt(master) == 0)
        init->terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (init->terminal < 0 || ioctl(init->terminal, TIOCSCTTY, 0) < 0)
        tell_failure(errno, "cannot open a terminal");
    else
        tell_with_fd(MESSAGE_TERMINAL, master);
}

static int take_streams(const struct init *init, const struct exec_request *request,
                        const int *passed)
{
    for (int stream = 0; stream < 3; stream++) {
        int fd = init->terminal;

        if (request->streams[stream] == STREAM_PASSED)
            fd = *passed++;
        else if (request->streams[stream] == STREAM_NULL)
            fd = open("/dev/null", O_RDWR | O_CLOEXEC);
        if ((fd < 0 && request->streams[stream] == STREAM_NULL) || dup2(fd, stream) < 0)
            return -1;
    }
    return 0;
}

/* A shell runs a file with no recognised format as a script, and so do we. */
static void exec_as_script(struct launch *launch)
{
    const struct exec_request *request = launch->request;
    size_t count = 1;

    while (request->arguments[count])
        count++;
    char **arguments = launch->script_arguments = calloc(count + 2, sizeof(char *));
    if (!arguments)
        return;
    arguments[0] = "/bin/sh";
    arguments[1] = (char *)request->program;
    memcpy(arguments + 2, request->arguments + 1, (count - 1) * sizeof(char *));
    execve(arguments[0], arguments, request->variables);
}

static struct start_failure become_command(struct launch *launch)
{
    const struct exec_request *request = launch->request;
    const struct init *init = launch->init;
    sigset_t none;

    if (setpgid(0, 0) < 0 || (init->terminal >= 0 && tcsetpgrp(init->terminal, getpid()) < 0) ||
        take_streams(init, request, launch->passed) < 0 || chdir(request->folder) < 0)
        return (struct start_failure){errno, 0};
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* Programs find their own files by this name, and a relative one means nothing here. */
    if (strchr(request->arguments[0], '/'))
        request->arguments[0] = (char *)request->program;
    execve(request->program, request->arguments, request->variables);
    if (errno == ENOEXEC)
        exec_as_script(launch);
    return (struct start_failure){errno, 1};
}

static void close_terminal(struct init *init)
{
    close(init->terminal);
    init->terminal = -1;
}

static int run_launch(void *context)
{
    struct launch *launch = context;

    launch->refusal = become_command(launch);
    _exit(1);
}

static struct start_failure start(struct init *init, const struct exec_request *request,
                                  const int *passed)
{
    struct launch launch = {.init = init, .request = request, .passed = passed};
    _Alignas(16) char stack[16384];
    pid_t pid = clone(run_launch, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);

    if (pid < 0)
        launch.refusal.error = errno;
    if (!launch.refusal.error)
        init->command = pid;
    free(launch.script_arguments);
    return launch.refusal;
}

static void on_exec_message(struct init *init, const struct message *message)
{
    struct exec_request request;
    int result = init->command ? -EBUSY : exec_request_unpack(message, &request);

    if (result < 0) {
        tell_failure(-result, "the init cannot take the command");
        return;
    }
    struct start_failure refusal = start(init, &request, message->fds);
    free(request.arguments);
    if (init->command) {
        tell((struct message){.type = MESSAGE_STARTED});
        return;
    }
    close_terminal(init);
    if (refusal.of_program)
        tell((struct message){.type = MESSAGE_NOT_STARTED, .value = refusal.error});
    else
        tell_failure(refusal.error, "cannot start the command in its working folder");
}

static void on_message(struct init *init)
{
    struct message message;

    int result = channel_receive(CHANNEL_FD, &message);
    if (result < 0)
        _exit(result == -EPIPE ? 0 : -result);
    if (message.type == MESSAGE_EXEC)
        on_exec_message(init, &message);
    else if (message.type == MESSAGE_OPEN_TERMINAL)
        open_terminal(init);
    else if (message.type == MESSAGE_PORT_FORWARD && message.fd_count)
        init->port_forward = message.fds[--message.fd_count];
    else if (message.type == MESSAGE_SIGNAL && init->command)
        kill(message.value < 0 ? -init->command : init->command, abs(message.value));
    message_release(&message);
}

/* One signal reaches every process at once, so none can fork its way past it. */
static void end_task(struct init *init, int status)
{
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        ;
    close_terminal(init);
    init->command = 0;
    tell((struct message){.type = MESSAGE_ENDED, .value = status});
}

static void on_children(struct init *init, int signals)
{
    struct signalfd_siginfo info;
    int status;

    if (read(signals, &info, sizeof(info)) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (pid == init->command && WIFSTOPPED(status))
            tell((struct message){.type = MESSAGE_STOPPED});
        else if (pid == init->command)
            end_task(init, status);
    }
}

static int keep(void)
{
    while (waitpid(-1, NULL, __WALL) > 0)
        ;
    return 0;
}

static void join(struct init *init)
{
    if (join_supervisor(&init->console) < 0)
        _exit(1);
    const char *failed = join_confine();
    if (failed) {
        tell_failure(errno, failed);
        _exit(1);
    }
}

int main(int argc, char **argv)
{
    struct init init = {.terminal = -1, .console = -1, .port_forward = -1};
    bool joins = argc > 1;
    sigset_t children, blocked;

    if (joins && strcmp(argv[1], "keep") == 0)
        return keep();
    /* It ends a task by killing every process that it can see. */
    if (getpid() != 1)
        return EPERM;
    if (joins)
        join(&init);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    blocked = children;
    /* A child takes the terminal while it is still in the background. */
    sigaddset(&blocked, SIGTTOU);
    /* Linux spares process 1 the signals that it does not catch, and gVisor does not. */
    if (joins)
        sigfillset(&blocked);
    /* Once, for every command: under gVisor each of these calls is slow. */
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    int signals = signalfd(-1, &children, SFD_CLOEXEC);
    /* Commands have this same user. Not being dumpable keeps them out of its memory and files. */
    if (signals < 0 || sigprocmask(SIG_SETMASK, &blocked, NULL) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "bailey-init") < 0 ||
        fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0) {
        tell_failure(errno, "the init cannot set itself up");
        return 1;
    }
    int workspace = joins ? -1 : open("/workspace", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!joins && workspace < 0 && errno != EACCES && errno != ENOENT && errno != ENOTDIR)
        return errno;
    tell_with_fd(MESSAGE_READY, workspace);

    for (;;) {
        struct pollfd sources[] = {{.fd = CHANNEL_FD, .events = POLLIN},
                                   {.fd = signals, .events = POLLIN},
                                   {.fd = init.port_forward, .events = POLLIN}};

        if (poll(sources, 3, -1) < 0 && errno != EINTR)
            return errno;
        if (sources[1].revents)
            on_children(&init, signals);
        if (sources[0].revents)
            on_message(&init);
        if (sources[2].revents && !port_forward_serve(init.port_forward))
            init.port_forward = -1;
    }
}
