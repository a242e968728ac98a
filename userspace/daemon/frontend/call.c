#include "daemon/frontend/call.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "daemon/frontend/connection.h"

#define ANSWERS_PER_TURN 64

void call_leave_channel(struct call *call)
{
    loop_event_free(&call->channel_ready);
    fd_close(&call->channel);
}

/*
 * Closing the channel kills the call's command, and removes a sandbox that was made for this call.
 */
static void release(struct call *call)
{
    if (call->state && call->method->close)
        call->method->close(call);
    call->state = NULL;
    call_leave_channel(call);
    loop_event_free(&call->deadline);
    loop_event_free(&call->stall);
    if (!call->in)
        return;
    call->connection->buffered -= evbuffer_get_length(call->in);
    evbuffer_free(TAKE(call->in));
}

void call_free(struct call *call)
{
    release(call);
    TAILQ_REMOVE(&call->connection->calls, call, siblings);
    buffer_free(call->out);
    arena_free(&call->scratch);
    arena_free(&call->arena);
    free(call);
}

int call_finish(struct call *call, int result)
{
    char text[GRPC_TEXT_SIZE];

    if (call->finished)
        return 0;
    call->finished = true;
    call->status = grpc_status_of(result);
    if (result < 0) {
        grpc_encode_text(error_message(), text);
        call->text = arena_strdup(&call->arena, text);
    }
    release(call);
    connection_respond(call->connection, call);
    return 0;
}

void call_settle(struct call *call, int result)
{
    if (result < 0)
        call_finish(call, result);
    connection_settle(call->connection);
}

CALLBACK(on_deadline)
{
    call_settle(context, fail(ETIMEDOUT, "the call's deadline has passed"));
}

CALLBACK(on_stall)
{
    call_settle(context, fail(ETIMEDOUT, "the client stalled in the middle of its request"));
}

struct call *call_new(struct connection *connection, int32_t stream)
{
    struct call *call = malloc(sizeof(*call));

    if (!call)
        return NULL;
    *call = (struct call){.connection = connection,
                          .loop = connection->loop,
                          .stream = stream,
                          .channel = -1,
                          .in = evbuffer_new(),
                          .out = evbuffer_new(),
                          .deadline = evtimer_new(connection->loop, on_deadline, call),
                          .stall = evtimer_new(connection->loop, on_stall, call)};
    TAILQ_INSERT_TAIL(&connection->calls, call, siblings);
    if (!call->in || !call->out || !call->deadline || !call->stall) {
        call_free(call);
        return NULL;
    }
    timer_set(call->stall, connection->patience);
    return call;
}

int call_start(struct call *call)
{
    if (call->finished)
        return 0;
    if (!call->is_grpc)
        return fail(EBADMSG, "this socket serves only application/grpc");
    if (!call->method)
        return fail(ENOSYS, "there is no such method; this agent serves " API_PATH);
    call->types = api_method(call->method->name);
    NEED(call->state = arena_alloc(&call->arena, 1, call->method->state_size + 1));
    if (call->timeout)
        timer_set(call->deadline, call->timeout);
    return 0;
}

/* Returns 1 if there was a whole message. */
static int take_message(struct call *call)
{
    size_t length = evbuffer_get_length(call->in);
    uint8_t prefix[GRPC_PREFIX_SIZE];
    ProtobufCMessage *message;

    if (length > 0 && call->messages > 0 && !call->method->streams_input)
        return fail(EBADMSG, "%s takes one message", call->method->name);
    if (evbuffer_copyout(call->in, prefix, sizeof(prefix)) != sizeof(prefix))
        return 0;
    int size = grpc_read_prefix(prefix, API_MESSAGE_MAX);
    TRY(size);
    size_t whole = sizeof(prefix) + size;
    if (length < whole)
        return 0;
    const uint8_t *data = evbuffer_pullup(call->in, (ssize_t)whole);
    NEED(data);
    arena_free(&call->scratch);
    TRY(message_unpack(&call->scratch, call->types->input, data + sizeof(prefix), size, &message));
    evbuffer_drain(call->in, whole);
    call->connection->buffered -= whole;
    call->first = call->messages++ ? NULL : message;
    event_del(call->stall);
    TRY(call->method->on_message(call, message));
    return 1;
}

/* Every whole message has been handled. */
static int await_input(struct call *call)
{
    bool owed = evbuffer_get_length(call->in) > 0 || call->messages == 0;

    nghttp2_session_consume_stream(call->connection->session, call->stream, call->unconsumed);
    call->unconsumed = 0;
    if (owed && call->input_ended)
        return fail(EBADMSG, "the request ended before a whole message");
    if (owed && !evtimer_pending(call->stall, NULL))
        timer_set(call->stall, call->connection->patience);
    if (!call->input_ended || call->end_handled || !call->method->on_end)
        return 0;
    call->end_handled = true;
    return call->method->on_end(call);
}

int call_advance(struct call *call)
{
    int taken = 1;

    while (call->state && !call->busy && taken)
        TRY(taken = take_message(call));
    if (call->state && !call->busy)
        TRY(await_input(call));
    if (call->state && call->channel_ready && call_has_room(call))
        TRY(loop_event_arm(call->channel_ready));
    return call->state && call->method->on_room ? call->method->on_room(call) : 0;
}

static int take_answer(struct call *call)
{
    SCOPED_MESSAGE answer = {0};
    int result = message_receive(call->channel, MESSAGE_BYTES_MAX, &answer);

    if (result == -EAGAIN)
        return 0;
    if (result == -EPIPE)
        return fail(EPIPE, "the sandbox or the agent ended before it could answer");
    TRY(result);
    TRY(message_failure(answer.json));
    TRY(call->on_answer(call, &answer));
    return 1;
}

CALLBACK(on_channel)
{
    struct call *call = context;
    int result = 1;

    for (int i = 0;
         i < ANSWERS_PER_TURN && result > 0 && call->channel_ready && call_has_room(call); i++)
        result = take_answer(call);
    if (call->channel_ready && !call_has_room(call))
        event_del(call->channel_ready);
    call_settle(call, result);
}

int call_ask_manager(struct call *call, json_t *request, answer_handler *handler)
{
    json_auto_t *owned = request;
    int ends[2];

    TRY(message_pair(ends));
    SCOPED_FD theirs = ends[1];
    call->channel = ends[0];
    call->on_answer = handler;
    TRY(loop_watch(call->loop, call->channel, on_channel, call, &call->channel_ready));
    int result = message_send(call->connection->link, json_incref(owned), &theirs, 1);
    if (result == -EPIPE)
        return fail(ENOTCONN, "the agent has stopped");
    return result < 0 ? fail_within(result, "the agent") : 0;
}

int call_ask(struct call *call, json_t *request, const int *fds, size_t fd_count,
             answer_handler *handler)
{
    int result = message_send(call->channel, request, fds, fd_count);

    call->on_answer = handler;
    /* If the sandbox has gone, reading the channel says why. */
    return result < 0 && result != -EPIPE ? fail_within(result, "the sandbox") : 0;
}

int call_send(struct call *call, const ProtobufCMessage *message)
{
    size_t size = GRPC_PREFIX_SIZE + protobuf_c_message_get_packed_size(message);
    struct evbuffer_iovec room;

    NEED(evbuffer_reserve_space(call->out, (ssize_t)size, &room, 1) == 1);
    grpc_write_frame(message, room.iov_base);
    room.iov_len = size;
    evbuffer_commit_space(call->out, &room, 1);
    connection_respond(call->connection, call);
    return 0;
}

int call_send_json(struct call *call, const json_t *json)
{
    SCOPED_ARENA arena = {0};
    const ProtobufCMessage *message = message_from_json(&arena, call->types->output, json);

    NEED(message);
    return call_send(call, message);
}

bool call_has_room(const struct call *call)
{
    return evbuffer_get_length(call->out) < CALL_OUTPUT_FULL;
}
