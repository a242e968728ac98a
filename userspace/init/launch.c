#include "init/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "init/pump.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* The child shares the init's memory until it runs the command, and the init waits meanwhile. */
struct launched_child {
    struct launch *launch;
    int terminal;
    bool own_session;
    char **script_arguments; /* for the init to free */
    int result;
};

/* Once the init's session has a terminal, any other command in it could open that as /dev/tty. */
static bool session_has_terminal;

void terminal_resize(int master, int32_t size)
{
    ioctl(master, TIOCSWINSZ,
          &(struct winsize){.ws_row = (uint32_t)size >> 16, .ws_col = size & 0xffff});
}

static int make_terminal(struct launch *launch)
{
    const struct spawn_terms *terms = &launch->request->terms;
    char path[32];

    launch->master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (launch->master < 0 || unlockpt(launch->master) < 0 ||
        ptsname_r(launch->master, path, sizeof(path)) ||
        (launch->terminal = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        (terms->has_settings && tcsetattr(launch->terminal, TCSANOW, &terms->settings) < 0) ||
        (terms->foreground && ioctl(launch->terminal, TIOCSCTTY, 0) < 0))
        return fail_errno("cannot open a terminal");
    session_has_terminal |= terms->foreground;
    terminal_resize(launch->master, terms->size);
    return 0;
}

/* `streams` are those that follow the passed ones. */
static int attach_terminal(struct launched_child *child, const int *streams, size_t count)
{
    struct launch *launch = child->launch;

    if (count == 2) {
        TRY(make_terminal(launch));
        child->own_session = !launch->request->terms.foreground;
    }
    child->terminal = count == 2 ? launch->terminal : launch->console;
    return pumps_add_terminal(launch->id, count == 2 ? launch->master : streams[2], streams[0],
                              streams[1]);
}

static int take_session(const struct launched_child *child)
{
    if (child->own_session)
        return setsid() < 0 || (child->terminal >= 0 && ioctl(child->terminal, TIOCSCTTY, 0) < 0)
                   ? -1
                   : 0;
    return setpgid(0, 0) < 0 || (child->terminal >= 0 && tcsetpgrp(child->terminal, getpid()) < 0)
               ? -1
               : 0;
}

static int take_streams(const struct launched_child *child)
{
    const int *passed = child->launch->streams;

    for (int stream = 0; stream < 3; stream++) {
        uint32_t source = child->launch->request->terms.streams[stream];
        int fd = source == STREAM_PASSED ? *passed++
                 : source == STREAM_NULL ? open("/dev/null", O_RDWR | O_CLOEXEC)
                                         : child->terminal;

        if (fd < 0 || dup2(fd, stream) < 0)
            return -1;
    }
    return 0;
}

/* The first file that claims to be a program is taken, so a denied one is not passed over. */
static const char *find_program(const struct spawn_request *request)
{
    static char path[PATH_MAX];
    const char *name = request->arguments[0], *search = DEFAULT_PATH;
    struct stat status;

    if (*request->program || strchr(name, '/'))
        return *request->program ? request->program : name;
    for (char **entry = request->variables; *entry; entry++)
        search = strncmp(*entry, "PATH=", 5) ? search : *entry + 5;
    for (int length;; search += length + 1) {
        length = (int)strcspn(search, ":");
        if (snprintf(path, sizeof(path), "%.*s/%s", length ?: 1, length ? search : ".", name) <
                PATH_MAX &&
            stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0111)
            return path;
        if (!search[length])
            return NULL;
    }
}

/* A shell runs a file with no recognised format as a script, and so do we. */
static void exec_as_script(struct launched_child *child, const char *program)
{
    const struct spawn_request *request = child->launch->request;
    size_t count = 1;

    while (request->arguments[count])
        count++;
    char **arguments = child->script_arguments = calloc(count + 2, sizeof(char *));
    if (!arguments)
        return;
    arguments[0] = "/bin/sh";
    arguments[1] = (char *)program;
    memcpy(arguments + 2, request->arguments + 1, (count - 1) * sizeof(char *));
    execve(arguments[0], arguments, request->variables);
}

static int become_command(struct launched_child *child)
{
    struct launch *launch = child->launch;
    const struct spawn_request *request = launch->request;
    sigset_t none;

    if (take_session(child) < 0 || take_streams(child) < 0 ||
        (launch->tag &&
         setrlimit(launch->tag_resource, &(struct rlimit){launch->tag, launch->tag}) < 0))
        return fail_errno("cannot set up the command's process");
    if (chdir(request->folder) < 0)
        return fail_errno("cannot start the command in its working folder %s", request->folder);
    const char *program = find_program(request);
    launch->refused = program ?: request->arguments[0];
    if (!program)
        return -ENOENT;
    pumps_restore_limit();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* Programs find their own files by this name, and a relative one means nothing here. */
    if (strchr(request->arguments[0], '/'))
        request->arguments[0] = (char *)program;
    execve(program, request->arguments, request->variables);
    if (errno == ENOEXEC)
        exec_as_script(child, program);
    return negative_errno();
}

static int run_child(void *context)
{
    struct launched_child *child = context;

    child->result = become_command(child);
    _exit(1);
}

pid_t launch_command(struct launch *launch)
{
    const struct spawn_terms *terms = &launch->request->terms;
    struct launched_child child = {
        .launch = launch, .terminal = -1, .own_session = session_has_terminal};
    bool wants_terminal = spawn_wants_terminal(terms);
    _Alignas(16) char stack[32768];
    size_t passed = 0;

    launch->master = launch->terminal = -1;
    ARRAY_EACH (source, terms->streams)
        passed += *source == STREAM_PASSED;
    if (launch->stream_count < passed + (wants_terminal ? 2 : 0))
        return fail(EMFILE, "the sandbox's init has no descriptors left for the command");
    if (wants_terminal)
        TRY(attach_terminal(&child, launch->streams + passed, launch->stream_count - passed));
    pid_t pid = clone(run_child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
    free(child.script_arguments);
    if (pid < 0)
        return fail_errno("cannot start a process in the sandbox");
    return child.result < 0 ? child.result : pid;
}
