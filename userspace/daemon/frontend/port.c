/* Connect: a stream to a port. The sandbox's init dials, and its first byte is an errno. */
#include <string.h>

#include "daemon/frontend/methods.h"

struct port_call {
    struct pipes pipes;
    bool connected;
};

static int deliver(struct call *call, int stream, ProtobufCBinaryData data)
{
    Bailey__V1__PortData output = BAILEY__V1__PORT_DATA__INIT;
    struct port_call *port = call->state;

    (void)stream;
    if (!port->connected) {
        if (*data.data)
            return fail(ENETDOWN, "cannot connect to that port of the sandbox: %s",
                        strerror(*data.data));
        port->connected = true;
        TRY(call_send(call, &output.base));
        data = (ProtobufCBinaryData){data.len - 1, data.data + 1};
    }
    output.data = data;
    return data.len ? call_send(call, &output.base) : 0;
}

static int on_stream(struct call *call, struct message *answer)
{
    struct pipes *pipes = call->state;

    if (answer->fd_count != 2)
        return fail(EPROTO, "the sandbox gave no way to its port");
    call_leave_channel(call);
    pipes->deliver = deliver;
    TRY(pipes_adopt(pipes, call, answer->fds));
    return pipes_feed(pipes, ((Bailey__V1__PortData *)call->first)->data, false);
}

static int on_message(struct call *call, void *message)
{
    json_t *request;

    if (call->messages > 1)
        return pipes_feed(call->state, ((Bailey__V1__PortData *)message)->data, false);
    call->busy = true;
    TRY(request_from_message("connect", message, &request));
    return call_ask_manager(call, request, on_stream);
}

static int on_end(struct call *call)
{
    return pipes_feed(call->state, (ProtobufCBinaryData){0}, true);
}

static int on_room(struct call *call)
{
    struct port_call *port = call->state;

    if (!port->pipes.call || port->pipes.fds[1] >= 0)
        return pipes_resume(&port->pipes);
    return call_finish(call, port->connected ? 0 : fail(EPIPE, "the sandbox took no connection"));
}

static void close_port(struct call *call)
{
    pipes_close(call->state);
}

const struct method method_connect = {.name = "Connect",
                                      .streams_input = true,
                                      .state_size = sizeof(struct port_call),
                                      .on_message = on_message,
                                      .on_end = on_end,
                                      .on_room = on_room,
                                      .close = close_port};
