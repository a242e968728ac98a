#include "supervisor/streams.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool is_anonymous_pipe(int fd)
{
    struct statfs status;

    return fstatfs(fd, &status) == 0 && status.f_type == PIPEFS_MAGIC;
}

static bool is_gvisor(const struct sandbox *sandbox)
{
    return policy_substrate(sandbox->plan->policy) == SUBSTRATE_GVISOR;
}

/* gVisor stops a descriptor from blocking, which must not reach the others who share this one. */
static int open_again(int fd, int stream)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    SCOPED_FD again = open(path, (stream == STDIN_FILENO ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
    return again < 0 ? negative_errno() : fd_take(&again);
}

/* Opening /dev/stdout checks the pipe's mode, and the sandbox may not be its owner. */
static int pass_pipe(struct streams *streams, const struct sandbox *sandbox, int stream, int fd)
{
    struct stat status;

    if (fstat(fd, &status) == 0 && (status.st_uid != sandbox->identity.uid || is_gvisor(sandbox)))
        fchmod(fd, status.st_mode | (stream == STDIN_FILENO ? S_IROTH : S_IWOTH));
    streams->passed[stream] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return streams->passed[stream] < 0 ? fail_errno("cannot pass on a standard stream") : 0;
}

static int relay_stream(struct streams *streams, const struct sandbox *sandbox, int stream,
                        int outer)
{
    bool inward = stream == STDIN_FILENO;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    SCOPED_FD inner = ends[!inward];
    streams->relays[stream] = inward ? (struct relay){.from = outer, .to = ends[1], .inward = true}
                                     : (struct relay){.from = ends[0], .to = outer};
    TRY(relay_start(&streams->relays[stream]));
    TRY(pass_pipe(streams, sandbox, stream, inner));
    if (inward)
        streams->unread = fd_take(&inner);
    return 0;
}

static int open_stream(struct streams *streams, const struct sandbox *sandbox, const int outer[3],
                       int stream)
{
    struct stat status, output;

    if (fstat(outer[stream], &status) < 0)
        return fail_errno("cannot look at a standard stream");
    if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)) {
        streams->sources[stream] = STREAM_NULL;
        return 0;
    }
    if (S_ISCHR(status.st_mode) && isatty(outer[stream])) {
        streams->sources[stream] = STREAM_TERMINAL;
        return 0;
    }
    if (is_anonymous_pipe(outer[stream])) {
        SCOPED_FD own = is_gvisor(sandbox) ? open_again(outer[stream], stream) : -1;

        if (own >= 0 || !is_gvisor(sandbox))
            return pass_pipe(streams, sandbox, stream, own >= 0 ? own : outer[stream]);
    }
    /* After 2>&1 both must share one pipe, or their order would be lost. */
    if (stream == STDERR_FILENO && fstat(outer[STDOUT_FILENO], &output) == 0 &&
        output.st_dev == status.st_dev && output.st_ino == status.st_ino)
        return pass_pipe(streams, sandbox, stream, streams->passed[STDOUT_FILENO]);
    return relay_stream(streams, sandbox, stream, outer[stream]);
}

static int open_terminal(struct streams *streams, const struct sandbox *sandbox, const int outer[3])
{
    int terminals[3], master;

    for (int stream = 0; stream < 3; stream++)
        terminals[stream] = streams->sources[stream] == STREAM_TERMINAL ? outer[stream] : -1;
    int input = terminals[0], output = terminals[1] >= 0 ? terminals[1] : terminals[2];
    if (input < 0 && output < 0)
        return 0;
    TRY(init_send(&sandbox->init, (struct message){.type = MESSAGE_OPEN_TERMINAL}));
    TRY(init_expect(&sandbox->init, MESSAGE_TERMINAL, &master));
    if (sandbox->init.console >= 0) {
        fd_close(&master);
        master = fcntl(sandbox->init.console, F_DUPFD_CLOEXEC, 0);
    }
    return terminal_attach(&streams->terminal, master, input, output,
                           input >= 0 && terminals[1] >= 0);
}

int streams_open(struct streams *streams, const struct sandbox *sandbox, const int outer[3])
{
    *streams = (struct streams){.passed = {-1, -1, -1}, .unread = -1, .terminal.master = -1};
    for (int stream = 0; stream < 3; stream++)
        TRY(open_stream(streams, sandbox, outer, stream));
    return open_terminal(streams, sandbox, outer);
}

void streams_handed_over(struct streams *streams)
{
    ARRAY_EACH (fd, streams->passed)
        fd_close(fd);
}

/* As in `while read ...; do bailey run ...; done <file`, the next reader gets the rest. */
static void return_unread(struct streams *streams)
{
    const struct relay *input = &streams->relays[STDIN_FILENO];
    int in_pipe;

    if (streams->unread >= 0 && ioctl(streams->unread, FIONREAD, &in_pipe) == 0)
        lseek(input->from, -(off_t)(in_pipe + input->unsent), SEEK_CUR);
    fd_close(&streams->unread);
}

int streams_close(struct streams *streams, int signals)
{
    int error = 0;

    streams_handed_over(streams);
    terminal_detach(&streams->terminal, signals);
    ARRAY_EACH (relay, streams->relays) {
        relay_finish(relay, signals);
        if (relay->error && relay->error != EPIPE && relay->error != ECONNRESET)
            error = relay->error;
    }
    return_unread(streams);
    return error ? fail(error, "some of the command's output was lost: %s", strerror(error)) : 0;
}
