/* Exec: a command with streamed input and output. */
#include "daemon/frontend/methods.h"

struct exec_call {
    struct pipes pipes;
    const Bailey__V1__ExecInput *first;
};

static int deliver(struct call *call, int stream, ProtobufCBinaryData data)
{
    Bailey__V1__ExecOutput output = BAILEY__V1__EXEC_OUTPUT__INIT;

    *(stream == 1 ? &output.stdout : &output.stderr) = data;
    return call_send(call, &output.base);
}

static int on_result(struct call *call, struct parcel *answer)
{
    struct exec_call *exec = call->state;
    json_auto_t *output = json_pack("{sO}", "result", answer->json);

    NEED(output);
    TRY(pipes_drain(&exec->pipes));
    TRY(call_send_json(call, output));
    return call_finish(call, 0);
}

static int take_input(struct call *call, const Bailey__V1__ExecInput *input)
{
    struct exec_call *exec = call->state;

    TRY(pipes_feed(&exec->pipes, input->stdin, input->close_stdin));
    if (!input->signal)
        return 0;
    return call_ask(call, json_pack("{ss si}", "op", "signal", "signal", input->signal), NULL, 0,
                    on_result);
}

static int on_attached(struct call *call, struct parcel *answer)
{
    struct exec_call *exec = call->state;

    (void)answer;
    exec->pipes.deliver = deliver;
    TRY(pipes_start(&exec->pipes, call, exec->first->command, false, on_result));
    return take_input(call, exec->first);
}

static int on_message(struct call *call, void *message)
{
    const Bailey__V1__ExecInput *input = message;
    struct exec_call *exec = call->state;

    if (!input->command == (call->messages == 1))
        return fail(EINVAL, "the first message of Exec, and no other, must have the command");
    if (call->messages > 1)
        return take_input(call, input);
    exec->first = input;
    return session_attach(call, input->sandbox, on_attached);
}

static int on_end(struct call *call)
{
    return pipes_feed(&((struct exec_call *)call->state)->pipes, (ProtobufCBinaryData){0}, true);
}

static int on_room(struct call *call)
{
    return pipes_resume(&((struct exec_call *)call->state)->pipes);
}

static void close_exec(struct call *call)
{
    pipes_close(&((struct exec_call *)call->state)->pipes);
}

const struct method method_exec = {"Exec",  true,      sizeof(struct exec_call), on_message, on_end,
                                   on_room, close_exec};
