#include "sandbox/command.h"

#include <sys/socket.h>
#include <sys/stat.h>

/* Opening /dev/stdout checks the pipe's mode, and the sandbox may not be its owner. */
static void pass_pipe(const struct sandbox *sandbox, int stream, int fd, struct frame *frame)
{
    struct stat status;

    if (fstat(fd, &status) == 0 &&
        (status.st_uid != sandbox->identity.uid || sandbox->plan->traits->own_kernel))
        fchmod(fd, status.st_mode | (stream == STDIN_FILENO ? S_IROTH : S_IWOTH));
    frame->fds[frame->fd_count++] = fd;
}

/* A runtime's console is a terminal of the host's kernel, so it is set up from this side. */
static int lend_console(struct sandbox *sandbox, const struct command *command, struct frame *frame)
{
    struct init_process *init = &sandbox->init;

    if (!init->console_settings.c_cflag)
        tcgetattr(init->console, &init->console_settings);
    if (tcsetattr(init->console, TCSAFLUSH, command->settings ?: &init->console_settings) < 0 ||
        ioctl(init->console, TIOCSWINSZ, &command->size) < 0)
        return fail_errno("cannot set up the sandbox's terminal");
    frame->fds[frame->fd_count++] = init->console;
    init->console_user = frame->id;
    return 0;
}

int sandbox_spawn(struct sandbox *sandbox, uint32_t id, const struct command *command)
{
    SCOPED_FREE char **variables = calloc(command->environment->count + 1, sizeof(*variables));
    struct spawn_request request = {
        .terms = {.foreground = command->foreground,
                  .keeps_children = command->keeps_children,
                  .has_settings = !!command->settings,
                  .size = terminal_size(command->size.ws_row, command->size.ws_col)},
        .folder = command->folder,
        .program = command->program ?: "",
        .arguments = (char **)command->arguments,
        .variables = variables};
    struct frame frame = {.id = id};

    NEED(variables);
    for (size_t i = 0; i < command->environment->count; i++)
        variables[i] = (char *)command->environment->at[i];
    if (command->settings)
        request.terms.settings = *command->settings;
    for (int stream = 0; stream < 3; stream++)
        if ((request.terms.streams[stream] = command->sources[stream]) == STREAM_PASSED)
            pass_pipe(sandbox, stream, command->passed[stream], &frame);
    if (spawn_wants_terminal(&request.terms)) {
        frame.fds[frame.fd_count++] = command->keys;
        frame.fds[frame.fd_count++] = command->screen;
        if (sandbox->init.console >= 0 && !sandbox->init.console_user)
            TRY(lend_console(sandbox, command, &frame));
    }
    int result = spawn_request_pack(&request, &frame) ?: frame_link_send(&sandbox->link, frame);
    free(frame.bytes);
    if (result < 0)
        sandbox_forget(sandbox, id);
    return result;
}

/* A lost signal could leave a command running past its deadline, so its loss ends the link. */
void sandbox_signal(struct sandbox *sandbox, uint32_t id, int number)
{
    if (frame_link_send(&sandbox->link,
                        (struct frame){.type = FRAME_SIGNAL, .id = id, .value = number}) < 0 &&
        sandbox->link.readable)
        shutdown(sandbox->link.fd, SHUT_WR);
}

void sandbox_resize(struct sandbox *sandbox, uint32_t id, struct winsize size)
{
    if (id == sandbox->init.console_user)
        ioctl(sandbox->init.console, TIOCSWINSZ, &size);
    else
        frame_link_send(&sandbox->link,
                        (struct frame){.type = FRAME_RESIZE,
                                       .id = id,
                                       .value = terminal_size(size.ws_row, size.ws_col)});
}

void sandbox_forget(struct sandbox *sandbox, uint32_t id)
{
    if (id == sandbox->init.console_user)
        sandbox->init.console_user = 0;
}

int sandbox_open_streams(struct sandbox *sandbox, struct frame frame, int *ours, size_t count)
{
    int ends[2], result = 0;

    while (frame.fd_count < count && result == 0) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
            result = fail_errno("cannot make a socket pair");
        } else {
            ours[frame.fd_count] = ends[0];
            frame.fds[frame.fd_count++] = ends[1];
        }
    }
    result = result ?: frame_link_send(&sandbox->link, frame);
    for (size_t i = 0; i < frame.fd_count; i++) {
        close(frame.fds[i]);
        if (result < 0)
            fd_close(&ours[i]);
    }
    return result;
}
