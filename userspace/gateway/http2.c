#include "gateway/http2.h"

#include <nghttp2/nghttp2.h>
#include <sys/param.h>

#include "base/text.h"
#include "gateway/http2_fields.h"
#include "gateway/reply.h"
#include "gateway/request.h"
#include "gateway/upstream.h"

/* What a peer may send on one stream before its receiver has taken any. */
#define CLIENT_WINDOW (128 * 1024)
#define UPSTREAM_WINDOW (512 * 1024)
#define CONNECTION_WINDOW (16 * 1024 * 1024)

/* nghttp2 divides a head at this size, whatever the peer would take. */
#define FRAME_PAYLOAD_MAX 16384
#define FRAME_HEADER_SIZE 9

struct stream {
    LIST_ENTRY(stream) link;
    int32_t id;
    struct exchange *exchange;
    struct flow *in, *out;
    size_t unacknowledged;
    bool head_sent, deferred, reset;
};

struct http2 {
    struct wire *wire;
    const struct origin_server *dialled;
    nghttp2_session *session;
    LIST_HEAD(, stream) streams;
    size_t stream_count;
};

static loop_event *partner(const struct http2 *http2, const struct stream *stream)
{
    return http2->dialled ? stream->exchange->back : stream->exchange->front;
}

static struct stream *stream_new(struct http2 *http2, struct exchange *exchange)
{
    struct stream *stream = calloc(1, sizeof(*stream));

    if (!stream)
        return NULL;
    stream->exchange = exchange;
    stream->in = http2->dialled ? &exchange->request : &exchange->response;
    stream->out = http2->dialled ? &exchange->reply : &exchange->request;
    LIST_INSERT_HEAD(&http2->streams, stream, link);
    if (http2->stream_count++ == 0)
        wire_set_idle(http2->wire, GATEWAY_BUSY_SECONDS);
    return stream;
}

static struct exchange *stream_free(struct http2 *http2, struct stream *stream)
{
    struct exchange *exchange = stream->exchange;

    LIST_REMOVE(stream, link);
    free(stream);
    if (--http2->stream_count == 0)
        wire_set_idle(http2->wire,
                      http2->dialled ? GATEWAY_WAITING_SECONDS : GATEWAY_POOLED_SECONDS);
    return exchange;
}

static void stream_end(struct http2 *http2, struct stream *stream, const char *cause)
{
    struct exchange *exchange = stream_free(http2, stream);

    if (http2->dialled)
        exchange_release_front(exchange);
    else
        upstream_let_go(exchange, cause);
}

static struct stream *stream_of(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *http2 = context;

    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    /* Even a stream that will only get a 503 holds memory for as long as its client likes. */
    if (http2->wire->gateway->exchanges >= (size_t)2 * GATEWAY_EXCHANGES_MAX)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    struct exchange *exchange = exchange_new(http2->wire->gateway, http2->wire->wakeup);
    struct stream *stream = exchange ? stream_new(http2, exchange) : NULL;
    if (!stream) {
        if (exchange)
            exchange_release_front(exchange);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    exchange->offers_h2 = true;
    stream->id = frame->hd.stream_id;
    nghttp2_session_set_stream_user_data(session, stream->id, stream);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    const struct http2 *http2 = context;
    struct stream *stream = stream_of(session, frame->hd.stream_id);

    (void)flags;
    if (!stream || stream->exchange->refused)
        return 0;
    int result = http2_read_field(stream->in, (struct blob){(const char *)name, name_size},
                                  (struct blob){(const char *)value, value_size});
    if (result < 0 && !http2->dialled)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (result < 0)
        exchange_reject(stream->exchange, result);
    return 0;
}

static void end_head(const struct http2 *http2, struct stream *stream, bool last)
{
    struct flow *flow = stream->in;

    if (!http2->dialled && flow->status < 200) {
        flow_restart(flow);
        return;
    }
    flow->has_head = true;
    flow->bodiless = last || (!http2->dialled && (text_is(stream->out->method, "HEAD") ||
                                                  flow->status == 204 || flow->status == 304));
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct stream *stream = stream_of(session, frame->hd.stream_id);
    bool last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS && !stream->in->has_head)
        end_head(context, stream, last);
    stream->in->ended = last;
    wake(partner(context, stream));
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *context)
{
    struct stream *stream = stream_of(session, id);

    (void)flags;
    /* Only a stream's own window holds its sender back, so a slow one delays no other. */
    nghttp2_session_consume_connection(session, size);
    if (!stream)
        return 0;
    stream->unacknowledged += size;
    wake(partner(context, stream));
    return evbuffer_add(stream->in->body, data, size) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    const struct http2 *http2 = context;
    struct stream *stream = stream_of(session, id);

    if (!stream)
        return 0;
    if (!http2->dialled)
        stream->exchange->unprocessed = code == NGHTTP2_REFUSED_STREAM;
    stream_end(context, stream, nghttp2_http2_strerror(code));
    return 0;
}

static int before_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    const struct http2 *http2 = context;
    const struct stream *stream = stream_of(session, frame->hd.stream_id);
    size_t frames = (frame->hd.length + FRAME_PAYLOAD_MAX - 1) / FRAME_PAYLOAD_MAX;

    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST && stream &&
        exchange_is_watched(stream->exchange))
        wire_count_head_as(http2->wire, frame->hd.length + frames * FRAME_HEADER_SIZE,
                           stream->exchange->head_cost);
    return 0;
}

static int send_trailers(nghttp2_session *session, const struct stream *stream)
{
    struct header_list list;

    TRY(http2_list_trailers(stream->out, &list));
    return nghttp2_submit_trailer(session, stream->id, list.at, list.count);
}

static ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t size,
                         uint32_t *flags, nghttp2_data_source *source, void *context)
{
    const struct http2 *http2 = context;
    struct stream *stream = source->ptr;
    struct flow *flow = stream->out;
    bool was_full = buffer_is_full(flow->body);
    int got = evbuffer_remove(flow->body, buffer, size);

    (void)id;
    /* A reply is refilled by our own pump, and a request by the client's. */
    if ((was_full && !buffer_is_full(flow->body)) || flow->broken)
        wake(http2->dialled ? http2->wire->wakeup : stream->exchange->front);
    if (got < 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (!flow_is_drained(flow)) {
        stream->deferred = got == 0;
        return got > 0 ? got : NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (flow->trailers.count == 0)
        return got;
    *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return send_trailers(session, stream) < 0 ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE : got;
}

static int send_head(struct http2 *http2, struct stream *stream)
{
    nghttp2_data_provider provider = {.source.ptr = stream, .read_callback = read_body};
    bool empty = flow_is_drained(stream->out) && stream->out->trailers.count == 0;
    struct header_list list;

    TRY(http2_list_head(stream->out, stream->exchange->server.tls, &list));
    stream->head_sent = true;
    if (http2->dialled)
        return nghttp2_submit_response(http2->session, stream->id, list.at, list.count,
                                       empty ? NULL : &provider);
    return stream->id = nghttp2_submit_request(http2->session, NULL, list.at, list.count,
                                               empty ? NULL : &provider, stream);
}

static void reset(struct http2 *http2, struct stream *stream, uint32_t code)
{
    stream->reset = true;
    http2->wire->failed |= nghttp2_submit_rst_stream(http2->session, 0, stream->id, code) < 0;
}

static void serve_client(struct http2 *http2, struct stream *stream)
{
    struct exchange *exchange = stream->exchange;

    if (stream->in->has_head && !exchange->routed && !exchange->asker.question) {
        if (http2_join_cookies(stream->in) < 0)
            exchange_reject(exchange, -ENOMEM);
        else
            request_route(exchange, http2->dialled);
        if (stream->in->expects_continue && exchange->routed && !exchange->refused)
            nghttp2_submit_headers(http2->session, 0, stream->id, NULL,
                                   &(nghttp2_nv){(uint8_t *)":status", (uint8_t *)"100", 7, 3, 0},
                                   1, NULL);
    }
    if (exchange->routed && !exchange->held_by_back)
        buffer_clear(stream->in->body);
    reply_advance(exchange);
    if (exchange->unprocessed && exchange->refused && !stream->head_sent)
        reset(http2, stream, NGHTTP2_REFUSED_STREAM);
    else if (stream->out->has_head && !stream->head_sent)
        stream->out->broken |= send_head(http2, stream) < 0;
    if (!stream->reset && stream->out->broken && buffer_is_empty(stream->out->body))
        reset(http2, stream, NGHTTP2_INTERNAL_ERROR);
}

static void serve(struct http2 *http2, struct stream *stream)
{
    if (http2->dialled)
        serve_client(http2, stream);
    else if (!stream->exchange->front || stream->exchange->refused)
        reset(http2, stream, NGHTTP2_CANCEL);
    if (stream->unacknowledged > 0 && !buffer_is_full(stream->in->body)) {
        nghttp2_session_consume_stream(http2->session, stream->id, stream->unacknowledged);
        stream->unacknowledged = 0;
    }
    if (stream->deferred && (stream->out->ended || !buffer_is_empty(stream->out->body))) {
        stream->deferred = false;
        nghttp2_session_resume_data(http2->session, stream->id);
    }
}

static void receive(struct http2 *http2)
{
    struct wire *wire = http2->wire;

    wire_fill(wire);
    if (http2->dialled && !buffer_is_empty(wire->in))
        wire_acknowledge(wire);
    while (!buffer_is_empty(wire->in) && !wire->failed) {
        struct blob piece = buffer_front(wire->in);

        wire->failed =
            !piece.data ||
            nghttp2_session_mem_recv(http2->session, (const uint8_t *)piece.data, piece.size) < 0;
        evbuffer_drain(wire->in, piece.size);
    }
}

static void transmit(struct http2 *http2)
{
    struct wire *wire = http2->wire;

    for (ssize_t size = 1; size > 0 && !buffer_is_full(wire->out) && !wire->failed;) {
        const uint8_t *data;

        size = nghttp2_session_mem_send(http2->session, &data);
        wire->failed |= size < 0 || (size > 0 && evbuffer_add(wire->out, data, size) < 0);
    }
    wire_flush(wire);
}

bool http2_pump(struct http2 *http2)
{
    struct wire *wire = http2->wire;
    struct stream *stream;

    receive(http2);
    LIST_FOREACH(stream, &http2->streams, link)
    if (!stream->reset && !wire->failed)
        serve(http2, stream);
    transmit(http2);
    return !wire->failed && !wire->ended &&
           (nghttp2_session_want_read(http2->session) ||
            nghttp2_session_want_write(http2->session) || !buffer_is_empty(wire->out));
}

static int session_new(struct http2 *http2)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    int result = -1;

    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, before_frame);
        nghttp2_option_set_no_auto_window_update(option, 1);
        nghttp2_option_set_no_closed_streams(option, 1);
        nghttp2_option_set_max_send_header_block_length(option, (size_t)8 * GATEWAY_HEAD_MAX);
        result = (http2->dialled ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &http2->session, callbacks, http2, option);
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    return result;
}

struct http2 *http2_new(struct wire *wire, const struct origin_server *dialled)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, GATEWAY_STREAMS_MAX},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, dialled ? CLIENT_WINDOW : UPSTREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, GATEWAY_HEAD_MAX},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    struct http2 *http2 = malloc(sizeof(*http2));

    if (!http2)
        return NULL;
    *http2 = (struct http2){.wire = wire, .dialled = dialled};
    if (session_new(http2) < 0 ||
        nghttp2_submit_settings(http2->session, 0, settings, COUNT(settings)) < 0 ||
        nghttp2_session_set_local_window_size(http2->session, 0, 0, CONNECTION_WINDOW) < 0) {
        http2_free(http2);
        return NULL;
    }
    return http2;
}

void http2_free(struct http2 *http2)
{
    if (!http2)
        return;
    nghttp2_session_del(http2->session);
    for (struct stream *stream = LIST_FIRST(&http2->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        stream_end(http2, stream, "the connection ended");
    }
    free(http2);
}

bool http2_is_idle(const struct http2 *http2)
{
    return http2->stream_count == 0;
}

bool http2_has_room(const struct http2 *http2)
{
    uint32_t limit = nghttp2_session_get_remote_settings(http2->session,
                                                         NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

    return http2->stream_count < MIN(limit, GATEWAY_STREAMS_MAX) &&
           nghttp2_session_check_request_allowed(http2->session);
}

int http2_send(struct http2 *http2, struct exchange *exchange)
{
    struct stream *stream = stream_new(http2, exchange);

    NEED(stream);
    if (send_head(http2, stream) >= 0)
        return 0;
    stream_free(http2, stream);
    return fail(EIO, "cannot start a stream");
}
