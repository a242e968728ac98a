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

static int pass_copy(int fd, int *passed)
{
    *passed = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *passed < 0 ? fail_errno("cannot pass on a standard stream") : 0;
}

static int open_stream(struct streams *streams, const struct substrate_traits *traits, int stream,
                       struct command *command)
{
    int *passed = &command->passed[stream];
    struct stat status, output;

    if (fstat(stream, &status) < 0)
        return fail_errno("cannot look at a standard stream");
    if (S_ISCHR(status.st_mode) && (status.st_rdev == makedev(1, 3) || isatty(stream))) {
        command->sources[stream] = status.st_rdev == makedev(1, 3) ? STREAM_NULL : STREAM_TERMINAL;
        return 0;
    }
    if (is_anonymous_pipe(stream) && !traits->own_kernel)
        return pass_copy(stream, passed);
    /* Another kernel stops a pipe from blocking, which must not reach others who share it. */
    if (is_anonymous_pipe(stream) &&
        (*passed = fd_reopen(stream, stream == STDIN_FILENO ? O_RDONLY : O_WRONLY)) >= 0)
        return 0;
    /* After 2>&1 both must share one pipe, or their order would be lost. */
    if (stream == STDERR_FILENO && fstat(STDOUT_FILENO, &output) == 0 &&
        output.st_dev == status.st_dev && output.st_ino == status.st_ino)
        return pass_copy(command->passed[STDOUT_FILENO], passed);
    streams->relays[stream].inward = stream == STDIN_FILENO;
    TRY(relay_start(&streams->relays[stream], stream, passed));
    return stream == STDIN_FILENO ? pass_copy(*passed, &streams->unread) : 0;
}

int streams_open(struct streams *streams, const struct substrate_traits *traits,
                 struct command *command)
{
    int terminals[3];

    *streams = (struct streams){.unread = -1, .terminal.outer = -1};
    command->passed[0] = command->passed[1] = command->passed[2] = command->keys = command->screen =
        -1;
    for (int stream = 0; stream < 3; stream++) {
        TRY(open_stream(streams, traits, stream, command));
        terminals[stream] = command->sources[stream] == STREAM_TERMINAL ? stream : -1;
    }
    int input = terminals[0], output = terminals[1] >= 0 ? terminals[1] : terminals[2];
    if (input < 0 && output < 0)
        return 0;
    TRY(terminal_open(&streams->terminal, input >= 0 ? input : output,
                      input >= 0 && terminals[1] >= 0));
    command->settings = &streams->terminal.inner;
    terminal_refresh(&streams->terminal, &command->size);
    return terminal_relay(&streams->terminal, input, output >= 0 ? output : input, &command->keys,
                          &command->screen);
}

void streams_handed_over(struct command *command)
{
    ARRAY_EACH (fd, command->passed)
        fd_close(fd);
    fd_close(&command->keys);
    fd_close(&command->screen);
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

    terminal_close(&streams->terminal, signals);
    ARRAY_EACH (relay, streams->relays) {
        relay_finish(relay, signals);
        if (relay->error && relay->error != EPIPE && relay->error != ECONNRESET)
            error = relay->error;
    }
    return_unread(streams);
    return error ? fail(error, "some of the command's output was lost: %s", strerror(error)) : 0;
}
