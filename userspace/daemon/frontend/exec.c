/* Exec: a command with streamed input and output. */
#include "daemon/frontend/methods.h"

static int deliver(struct call *call, int stream, ProtobufCBinaryData data)
{
    Bailey__V1__ExecOutput output = BAILEY__V1__EXEC_OUTPUT__INIT;

    *(stream == 1 ? &output.stdout : &output.stderr) = data;
    return call_send(call, &output.base);
}

static int on_result(struct call *call, struct message *answer)
{
    struct pipes *pipes = call->state;
    json_auto_t *output = json_pack("{sO}", "result", answer->json);

    NEED(output);
    TRY(pipes_drain(pipes));
    TRY(call_send_json(call, output));
    return call_finish(call, 0);
}

static int take_input(struct call *call, const Bailey__V1__ExecInput *input)
{
    struct pipes *pipes = call->state;

    TRY(pipes_feed(pipes, input->stdin, input->close_stdin));
    if (!input->signal)
        return 0;
    return call_ask(call, json_pack("{ss si}", "op", "signal", "signal", input->signal), NULL, 0,
                    on_result);
}

static int on_attached(struct call *call)
{
    const Bailey__V1__ExecInput *first = call->first;
    struct pipes *pipes = call->state;

    pipes->deliver = deliver;
    TRY(pipes_start(pipes, call, first->command, false, on_result));
    return take_input(call, first);
}

static int on_message(struct call *call, void *message)
{
    const Bailey__V1__ExecInput *input = message;

    if (!input->command == (call->messages == 1))
        return fail(EINVAL, "the first message of Exec, and no other, must have the command");
    if (call->messages > 1)
        return take_input(call, input);

    return session_attach(call, input->sandbox, on_attached);
}

static int on_end(struct call *call)
{
    return pipes_feed(call->state, (ProtobufCBinaryData){0}, true);
}

static int on_room(struct call *call)
{
    return pipes_resume(call->state);
}

static void close_exec(struct call *call)
{
    pipes_close(call->state);
}

const struct method method_exec = {"Exec",  true,      sizeof(struct pipes), on_message, on_end,
                                   on_room, close_exec};
