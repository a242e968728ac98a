/* Exec and Attach: a command's streams, both ways, and then its result. */
#include "daemon/frontend/methods.h"

static int deliver(struct call *call, int stream, ProtobufCBinaryData data)
{
    Bailey__V1__ExecOutput output = BAILEY__V1__EXEC_OUTPUT__INIT;

    *(stream == 1 ? &output.stdout : &output.stderr) = data;
    return call_send(call, &output.base);
}

/* The init passes on a terminal's last output after it has reported the end. */
static int on_room(struct call *call)
{
    struct pipes *pipes = call->state;

    if (!pipes->last || (pipes->is_terminal && pipes->fds[1] >= 0))
        return pipes_resume(pipes);
    TRY(pipes_drain(pipes));
    return call_finish(call, call_send_json(call, pipes->last));
}

static int on_last(struct call *call, struct message *answer)
{
    struct pipes *pipes = call->state;

    NEED(pipes->last = call->method == &method_attach ? json_incref(answer->json)
                                                      : json_pack("{sO}", "result", answer->json));
    return 0;
}

/* Takes over `members`. */
static int signal_command(struct call *call, json_t *members)
{
    json_auto_t *request = members;

    NEED(json_object_set_new(request, "op", json_string("signal")) == 0);
    return call_ask(call, json_incref(request), NULL, 0, on_last);
}

/* A terminal's input stays open, since its end is only a key. */
static int end_input(struct call *call, bool closes)
{
    const struct pipes *pipes = call->state;

    if (call->method != &method_attach)
        return 0;
    return signal_command(
        call, json_pack("{sb sb}", "last", true, "close_stdin", closes && !pipes->is_terminal));
}

static int take_input(struct call *call, const Bailey__V1__ExecInput *input)
{
    struct pipes *pipes = call->state;
    json_t *size;

    pipes->types_end |= input->close_stdin;
    if (input->resize)
        TRY(message_to_json(&input->resize->base, &size)
                ?: signal_command(call, json_pack("{so}", "resize", size)));
    TRY(pipes_feed(pipes, input->stdin, input->close_stdin));
    if (input->signal)
        TRY(signal_command(call, json_pack("{si}", "signal", input->signal)));
    return input->close_stdin ? end_input(call, true) : 0;
}

static int start_exec(struct call *call)
{
    const Bailey__V1__ExecInput *first = call->first;
    struct pipes *pipes = call->state;
    json_t *request;

    pipes->deliver = deliver;
    pipes->is_terminal = pipes->types_end = first->command->terminal;
    TRY(exec_request(first->command, false, &request));
    TRY(pipes_start(pipes, call, request, on_last));
    return take_input(call, first);
}

static int on_exec(struct call *call, void *message)
{
    const Bailey__V1__ExecInput *input = message;

    if (!input->command == (call->messages == 1))
        return fail(EINVAL, "the first message of Exec, and no other, must have the command");
    return call->messages > 1 ? take_input(call, input) : session_attach(call, start_exec);
}

static int on_joined(struct call *call, struct message *answer)
{
    ((struct pipes *)call->state)->is_terminal = json_flag(answer->json, "terminal");
    call->on_answer = on_last;
    if (((Bailey__V1__ExecInput *)call->first)->new_only)
        TRY(deliver(call, 1, (ProtobufCBinaryData){0}));
    return take_input(call, call->first);
}

static int start_attach(struct call *call)
{
    const Bailey__V1__ExecInput *first = call->first;
    struct pipes *pipes = call->state;

    pipes->deliver = deliver;
    return pipes_start(pipes, call,
                       json_pack("{ss sI sb sb}", "op", "join", "process",
                                 (json_int_t)first->process, "recent_only", first->recent_only,
                                 "new_only", first->new_only),
                       on_joined);
}

static int on_attach(struct call *call, void *message)
{
    const Bailey__V1__ExecInput *input = message;

    if (input->command || !input->process == (call->messages == 1))
        return fail(
            EINVAL,
            "the first message of Attach, and no other, must have the process, and none a command");
    return call->messages > 1 ? take_input(call, input) : session_attach(call, start_attach);
}

static int on_end(struct call *call)
{
    return pipes_feed(call->state, (ProtobufCBinaryData){0}, true) ?: end_input(call, false);
}

static void close_streams(struct call *call)
{
    pipes_close(call->state);
}

const struct method method_exec = {.name = "Exec",
                                   .streams_input = true,
                                   .state_size = sizeof(struct pipes),
                                   .on_message = on_exec,
                                   .on_end = on_end,
                                   .on_room = on_room,
                                   .close = close_streams};
const struct method method_attach = {.name = "Attach",
                                     .streams_input = true,
                                     .state_size = sizeof(struct pipes),
                                     .on_message = on_attach,
                                     .on_end = on_end,
                                     .on_room = on_room,
                                     .close = close_streams};
