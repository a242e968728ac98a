/* A command's standard streams, from the frontend's side. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "daemon/frontend/methods.h"

/* What a pipe can hold, at the most that a command may raise it to. */
#define DRAIN_READS_MAX 1024

static void close_stream(struct pipes *pipes, int stream)
{
    loop_event_free(&pipes->ready[stream]);
    fd_close(&pipes->fds[stream]);
}

/* A command need not read its input; what it leaves is dropped. */
static int write_input(struct pipes *pipes)
{
    ProtobufCBinaryData *input = &pipes->input;

    while (input->len > 0 && pipes->fds[0] >= 0) {
        ssize_t written = write(pipes->fds[0], input->data, input->len);

        if (written < 0 && errno == EAGAIN) {
            pipes->call->busy = true;
            return loop_event_arm(pipes->ready[0]);
        }
        if (written < 0 && errno != EPIPE && errno != ECONNRESET)
            return fail_errno("cannot write the command's input");
        if (written < 0)
            close_stream(pipes, 0);
        else
            *input = (ProtobufCBinaryData){input->len - written, input->data + written};
    }
    /* A terminal has no end of input, but a key that means it at the start of a line. */
    if (pipes->input_ends && pipes->is_terminal && pipes->types_end && pipes->fds[0] >= 0) {
        pipes->types_end = false;
        return pipes_feed(pipes, (ProtobufCBinaryData){1 + pipes->mid_line, (uint8_t *)"\4\4"},
                          true);
    }
    pipes->call->busy = false;
    if (pipes->input_ends) {
        shutdown(pipes->fds[0], SHUT_WR); /* for a socket, which another descriptor keeps open */
        close_stream(pipes, 0);
    }
    return 0;
}

int pipes_feed(struct pipes *pipes, ProtobufCBinaryData input, bool ends)
{
    pipes->mid_line = input.len ? input.data[input.len - 1] != '\n' : pipes->mid_line;
    pipes->input = input;
    pipes->input_ends = ends;
    return write_input(pipes);
}

/* Returns 1 if there may be more. */
static int read_output(struct pipes *pipes, int stream)
{
    uint8_t buffer[API_CHUNK_SIZE];
    ssize_t got = pipes->fds[stream] < 0 ? 0 : read(pipes->fds[stream], buffer, sizeof(buffer));

    if (got < 0 && errno == ECONNRESET)
        got = 0;
    if (got < 0 && errno != EAGAIN)
        return fail_errno("cannot read the command's output");
    if (got == 0)
        close_stream(pipes, stream);
    if (got <= 0)
        return 0;
    TRY(pipes->deliver(pipes->call, stream, (ProtobufCBinaryData){got, buffer}));
    return 1;
}

CALLBACK(on_ready)
{
    struct pipes *pipes = context;
    int result =
        fd == pipes->fds[0] ? write_input(pipes) : read_output(pipes, fd == pipes->fds[1] ? 1 : 2);

    call_settle(pipes->call, result);
}

int pipes_resume(struct pipes *pipes)
{
    for (int stream = 1; stream < 3; stream++)
        if (pipes->ready[stream] && call_has_room(pipes->call))
            TRY(loop_event_arm(pipes->ready[stream]));
    return 0;
}

int pipes_drain(struct pipes *pipes)
{
    for (int stream = 1; stream < 3; stream++)
        for (int more = 1, reads = 0; more && reads < DRAIN_READS_MAX; reads++)
            TRY(more = read_output(pipes, stream));
    for (int stream = 0; stream < 3; stream++)
        close_stream(pipes, stream);
    return 0;
}

int exec_request(const Bailey__V1__Command *command, bool last, json_t **out)
{
    json_auto_t *json = NULL;

    TRY(message_to_json(&command->base, &json));
    NEED(*out = json_pack("{ss sO sb}", "op", "exec", "command", json, "last", last));
    return 0;
}

int pipes_start(struct pipes *pipes, struct call *call, json_t *request, answer_handler *then)
{
    SCOPED_MESSAGE theirs = {.json = request, .fds = {-1, -1, -1}, .fd_count = 3};

    pipes->call = call;
    ARRAY_EACH (fd, pipes->fds)
        *fd = -1;
    for (int stream = 0; stream < 3; stream++)
        TRY(loop_pipe(call->loop, stream == 0, on_ready, pipes, &pipes->fds[stream],
                      &theirs.fds[stream], &pipes->ready[stream]));
    return call_ask(call, TAKE(theirs.json), theirs.fds, 3, then);
}

int pipes_adopt(struct pipes *pipes, struct call *call, int socket[2])
{
    pipes->call = call;
    pipes->fds[2] = -1;
    for (int stream = 0; stream < 2; stream++)
        pipes->fds[stream] = fd_take(&socket[stream]);
    if (fcntl(pipes->fds[0], F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("cannot set up a socket");
    NEED((pipes->ready[0] = event_new(call->loop, pipes->fds[0], EV_WRITE, on_ready, pipes)) &&
         (pipes->ready[1] = event_new(call->loop, pipes->fds[1], EV_READ, on_ready, pipes)));
    return 0;
}

void pipes_close(struct pipes *pipes)
{
    json_decref(TAKE(pipes->last));
    for (int stream = 0; pipes->call && stream < 3; stream++)
        close_stream(pipes, stream);
}
