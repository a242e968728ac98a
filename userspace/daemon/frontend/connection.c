#include "daemon/frontend/connection.h"

#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"

#define OUTPUT_FULL (256 << 10)
#define HEADER_BYTES_MAX 16384
#define WINDOW_SIZE (256 << 10)
#define IDLE_MILLISECONDS 600000
#define LINGER_MILLISECONDS 1000

static struct call *call_of(const struct connection *connection, int32_t stream)
{
    return nghttp2_session_get_stream_user_data(connection->session, stream);
}

static int on_begin(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct call *call = call_new(context, frame->hd.stream_id);
    if (!call) {
        say("cannot take a client's call: out of memory");
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, call);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame,
                     const uint8_t *name_bytes, size_t name_size, const uint8_t *value_bytes,
                     size_t value_size, uint8_t flags, void *context)
{
    const char *name = (const char *)name_bytes, *value = (const char *)value_bytes;
    struct call *call = call_of(context, frame->hd.stream_id);

    (void)session, (void)name_size, (void)value_size, (void)flags;
    if (!call || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    if (text_is(name, ":path") && !call->method)
        call->method = method_find(text_after(value, API_PATH) ?: "");
    if (text_is(name, "content-type"))
        call->is_grpc = text_has_word("application/grpc application/grpc+proto", ' ', value);
    if (text_is(name, "grpc-timeout") && grpc_read_timeout(value, &call->timeout) < 0)
        call_finish(call, -EBADMSG);
    return 0;
}

static bool is_draining(const struct connection *connection)
{
    return !event_pending(connection->link_closed, EV_READ, NULL);
}

static void go_away(struct connection *connection, uint32_t code, const char *why)
{
    nghttp2_submit_goaway(connection->session, 0,
                          nghttp2_session_get_last_proc_stream_id(connection->session), code,
                          (const uint8_t *)why, strlen(why));
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct connection *connection = context;
    struct call *call = call_of(connection, frame->hd.stream_id);

    (void)session;
    connection->greeted = true;
    if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
        is_draining(connection))
        go_away(connection, NGHTTP2_NO_ERROR, "the agent has stopped");
    if (!call || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    call->input_ended |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        int result = call_start(call);

        if (result < 0)
            call_finish(call, result);
    }
    return 0;
}

/* Only a stream's window is held back, so one call that waits does not stop the others. */
static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *context)
{
    struct connection *connection = context;
    struct call *call = call_of(connection, stream);

    (void)flags;
    nghttp2_session_consume_connection(session, size);
    if (!call || call->finished)
        return 0;
    if (connection->buffered + size > CONNECTION_INPUT_MAX)
        return call_finish(call, fail(EMSGSIZE, "this connection has too much input waiting"));
    if (evbuffer_add(call->in, data, size) < 0)
        return call_finish(call, fail(ENOMEM, "out of memory"));
    connection->buffered += size;
    call->unconsumed += size;
    event_del(call->stall);
    return 0;
}

/* The client need not send the rest of a request that has had its answer. */
static int on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    const struct call *call = call_of(context, frame->hd.stream_id);

    if (call && !call->input_ended && frame->hd.type == NGHTTP2_HEADERS &&
        frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        nghttp2_submit_rst_stream(session, 0, call->stream, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *context)
{
    struct call *call = call_of(context, stream);

    (void)error;
    nghttp2_session_set_stream_user_data(session, stream, NULL);
    if (call)
        call_free(call);
    return 0;
}

static ssize_t supply(nghttp2_session *session, int32_t stream, uint8_t *buffer, size_t size,
                      uint32_t *flags, nghttp2_data_source *source, void *context)
{
    const struct call *call = source->ptr;
    int taken = evbuffer_remove(call->out, buffer, size);
    char status[12];

    (void)context;
    if (evbuffer_get_length(call->out) > 0 || !call->finished)
        return taken > 0 ? taken : NGHTTP2_ERR_DEFERRED;
    snprintf(status, sizeof(status), "%d", call->status);
    nghttp2_nv trailers[] = {grpc_header("grpc-status", status),
                             grpc_header("grpc-message", call->text ?: "")};
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    if (nghttp2_submit_trailer(session, stream, trailers, call->text ? 2 : 1) < 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return taken;
}

void connection_respond(struct connection *connection, struct call *call)
{
    nghttp2_nv headers[] = {grpc_header(":status", call->is_grpc ? "200" : "415"),
                            grpc_header("content-type", "application/grpc")};
    nghttp2_data_provider provider = {.source.ptr = call, .read_callback = supply};

    if (call->responding)
        nghttp2_session_resume_data(connection->session, call->stream);
    else if (nghttp2_submit_response(connection->session, call->stream, headers, 2, &provider) < 0)
        nghttp2_submit_rst_stream(connection->session, 0, call->stream, NGHTTP2_INTERNAL_ERROR);
    call->responding = true;
}

static void end(struct connection *connection)
{
    connection->ended = true;
    event_base_loopbreak(connection->loop);
}

/* The failure cannot be sent to the client, so it is logged, unless the client has simply left. */
static void end_with(struct connection *connection, int cause)
{
    if (cause != EPIPE && cause != ECONNRESET)
        say("a client's connection failed: %s", strerror(cause));
    end(connection);
}

/* Returns whether it made room for more. */
static bool send_some(struct connection *connection)
{
    const uint8_t *data;
    ssize_t size = 0;
    bool moved = false;

    while (evbuffer_get_length(connection->out) < OUTPUT_FULL &&
           (size = nghttp2_session_mem_send(connection->session, &data)) > 0 &&
           (size = evbuffer_add(connection->out, data, size)) == 0)
        moved = true;
    if (size < 0)
        end(connection);
    if (evbuffer_get_length(connection->out) == 0)
        return moved;
    int written = evbuffer_write(connection->out, connection->fd);
    if (written < 0 && errno != EAGAIN)
        end_with(connection, errno);
    return moved || written > 0;
}

void connection_settle(struct connection *connection)
{
    do {
        LIST_EACH (call, &connection->calls) {
            int result = call_advance(call);

            if (result < 0)
                call_finish(call, result);
        }
    } while (send_some(connection) && !connection->ended);

    bool done = !nghttp2_session_want_read(connection->session) &&
                !nghttp2_session_want_write(connection->session);
    bool waits = evbuffer_get_length(connection->out) > 0;
    int armed = waits ? loop_event_arm(connection->writable) : 0;
    if (armed < 0)
        end_with(connection, -armed);
    else if (done && !waits)
        end(connection);
    if (done || (is_draining(connection) && TAILQ_EMPTY(&connection->calls)))
        timer_set(connection->quiet, LINGER_MILLISECONDS);
    else if (connection->greeted)
        timer_set(connection->quiet, IDLE_MILLISECONDS);
}

static void hang_up(struct connection *connection, uint32_t code, const char *why)
{
    go_away(connection, code, why);
    send_some(connection);
    end(connection);
}

void connection_receive(struct connection *connection, const uint8_t *data, size_t size)
{
    ssize_t result = nghttp2_session_mem_recv(connection->session, data, size);

    if (result < 0)
        hang_up(connection, NGHTTP2_PROTOCOL_ERROR, nghttp2_strerror((int)result));
    else
        connection_settle(connection);
}

CALLBACK(on_readable)
{
    uint8_t buffer[API_CHUNK_SIZE];
    ssize_t got = read(fd, buffer, sizeof(buffer));

    if (got > 0)
        connection_receive(context, buffer, got);
    else if (got == 0 || errno != EAGAIN)
        end_with(context, got == 0 ? EPIPE : errno);
}

CALLBACK(on_writable)
{
    connection_settle(context);
}

CALLBACK(on_quiet)
{
    struct connection *connection = context;

    if (!connection->greeted)
        hang_up(connection, NGHTTP2_SETTINGS_TIMEOUT, "the client stalled before its greeting");
    else if (TAILQ_EMPTY(&connection->calls) || evbuffer_get_length(connection->out) > 0)
        hang_up(connection, NGHTTP2_NO_ERROR,
                is_draining(connection) ? "the agent has stopped" : "the connection was idle");
    else
        timer_set(connection->quiet, IDLE_MILLISECONDS);
}

/*
 * Calls that have their sandbox go on without the manager. New ones belong to the next.
 *
 * The GOAWAY that names the last stream waits for the answer to a PING (RFC 9113, section 6.8), so
 * that calls already on their way get a status. grpcio can wait for ever on one that was dropped.
 */
CALLBACK(on_link_closed)
{
    struct connection *connection = context;

    if (connection->ends_with_link)
        return hang_up(connection, NGHTTP2_NO_ERROR, "it has stopped, or the key was revoked");
    event_del(connection->link_closed);
    nghttp2_submit_shutdown_notice(connection->session);
    /* nghttp2 would send the PING ahead of a notice that was still in its queue. */
    send_some(connection);
    nghttp2_submit_ping(connection->session, 0, NULL);
    connection_settle(connection);
}

static int start_session(struct connection *connection)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, CONNECTION_CALLS_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEADER_BYTES_MAX},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_SIZE},
    };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    int result = nghttp2_session_callbacks_new(&callbacks) ?: nghttp2_option_new(&option);

    if (result == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_option_set_no_auto_window_update(option, 1);
        nghttp2_option_set_no_closed_streams(option, 1);
        /* Some gRPC libraries send the socket's path as the authority, which HTTP forbids. */
        nghttp2_option_set_no_http_messaging(option, 1);
        result = nghttp2_session_server_new2(&connection->session, callbacks, connection, option);
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    NEED(result == 0 &&
         nghttp2_submit_settings(connection->session, 0, settings, COUNT(settings)) == 0 &&
         nghttp2_session_set_local_window_size(connection->session, 0, 0, 4 * WINDOW_SIZE) == 0);
    return 0;
}

int connection_open(struct connection *connection)
{
    struct event_base *loop = connection->loop;

    TAILQ_INIT(&connection->calls);
    NEED(connection->out = evbuffer_new());
    NEED(connection->writable = event_new(loop, connection->fd, EV_WRITE, on_writable, connection));
    NEED(connection->quiet = evtimer_new(loop, on_quiet, connection));
    TRY(loop_watch(loop, connection->fd, on_readable, connection, &connection->readable));
    TRY(loop_watch(loop, connection->link, on_link_closed, connection, &connection->link_closed));
    timer_set(connection->quiet, connection->patience);
    return start_session(connection);
}

void connection_close(struct connection *connection)
{
    LIST_EACH (call, &connection->calls)
        call_free(call);
    nghttp2_session_del(TAKE(connection->session));
    loop_event_free(&connection->readable);
    loop_event_free(&connection->writable);
    loop_event_free(&connection->quiet);
    loop_event_free(&connection->link_closed);
    buffer_release(&connection->out);
}
