#include "gateway/http1.h"

#include <inttypes.h>
#include <string.h>

static int stop(struct http1_reader *reader, int result)
{
    reader->failure = result < 0 ? result : reader->failure;
    return result < 0 ? -1 : 0;
}

static int out_of_memory(struct http1_reader *reader)
{
    return stop(reader, fail(ENOMEM, "out of memory"));
}

static int on_piece(llhttp_t *parser, const char *data, size_t size)
{
    struct http1_reader *reader = parser->data;

    if (reader->flow->head_size + evbuffer_get_length(reader->token) + size > GATEWAY_HEAD_MAX)
        return stop(reader,
                    fail(E2BIG, "the headers pass the limit of %d KiB", GATEWAY_HEAD_MAX / 1024));
    return evbuffer_add(reader->token, data, size) < 0 ? out_of_memory(reader) : 0;
}

static int take_token(struct http1_reader *reader, const char **out)
{
    size_t size = evbuffer_get_length(reader->token);
    char *text = arena_alloc(reader->flow->arena, size + 1, 1);

    if (!text)
        return out_of_memory(reader);
    evbuffer_remove(reader->token, text, size);
    reader->name = (struct blob){text, size};
    *out = text;
    return 0;
}

static int take_first_line_part(struct http1_reader *reader, const char **out)
{
    reader->flow->head_size += evbuffer_get_length(reader->token);
    return take_token(reader, out);
}

static int on_reason(llhttp_t *parser)
{
    struct http1_reader *reader = parser->data;

    return take_first_line_part(reader, &reader->flow->reason);
}

static int on_name(llhttp_t *parser)
{
    return take_token(parser->data, &(const char *){NULL});
}

static int on_value(llhttp_t *parser)
{
    struct http1_reader *reader = parser->data;
    struct blob value = {"", evbuffer_get_length(reader->token)};

    if (value.size > 0 && !(value.data = (const char *)evbuffer_pullup(reader->token, -1)))
        return out_of_memory(reader);
    int result = flow_add(reader->flow, reader->name, value);
    buffer_clear(reader->token);
    return stop(reader, result);
}

static int on_head(llhttp_t *parser)
{
    struct http1_reader *reader = parser->data;
    struct flow *flow = reader->flow;
    bool chunked = parser->flags & F_CHUNKED;

    if (parser->http_major != 1 || (chunked && flow->length != LENGTH_UNKNOWN))
        return stop(reader, fail(EBADMSG, "the version or the framing is not HTTP/1.1's"));
    /* The caller decides on an upgrade, once it has both messages. */
    parser->upgrade = 0;
    if (parser->type == HTTP_REQUEST) {
        flow->bodiless = !chunked && flow->length <= 0;
        flow->websocket &= flow->bodiless;
        flow->has_head = true;
        return 0;
    }
    flow->status = parser->status_code;
    flow->websocket &= flow->status == 101;
    flow->bodiless =
        reader->answers_head || flow->status < 200 || flow->status == 204 || flow->status == 304;
    flow->has_head = flow->status >= 200 || flow->status == 101;
    return flow->bodiless;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct http1_reader *reader = parser->data;

    return evbuffer_add(reader->flow->body, data, size) < 0 ? out_of_memory(reader) : 0;
}

static int on_complete(llhttp_t *parser)
{
    struct http1_reader *reader = parser->data;
    struct flow *flow = reader->flow;

    if (!flow->has_head) {
        flow_restart(flow);
        return 0;
    }
    reader->complete = true;
    reader->keep_alive = llhttp_should_keep_alive(parser) && parser->http_minor > 0;
    flow->ended = !flow->websocket;
    return HPE_PAUSED;
}

int http1_begin(struct http1_reader *reader, struct flow *flow, llhttp_type_t type)
{
    static const llhttp_settings_t settings = {
        .on_status = on_piece,
        .on_header_field = on_piece,
        .on_header_value = on_piece,
        .on_status_complete = on_reason,
        .on_header_field_complete = on_name,
        .on_header_value_complete = on_value,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };

    *reader = (struct http1_reader){
        .token = reader->token, .flow = flow, .before_version = type == HTTP_REQUEST};
    if (!reader->token)
        NEED(reader->token = evbuffer_new());
    buffer_clear(reader->token);
    llhttp_init(&reader->parser, type, &settings);
    reader->parser.data = reader;
    return 0;
}

void http1_free(struct http1_reader *reader)
{
    buffer_free(TAKE(reader->token));
}

static int read_raw(struct flow *flow, struct evbuffer *in, bool at_end)
{
    if (!buffer_is_full(flow->body))
        NEED(evbuffer_add_buffer(flow->body, in) == 0);
    flow->ended = at_end && buffer_is_empty(in);
    return 0;
}

/* How many bytes at the start of `piece` can belong to a method, or else to a target. */
static size_t word_size(struct blob piece, bool of_method)
{
    size_t size = 0;

    while (size < piece.size && (of_method ? is_token((struct blob){piece.data + size, 1})
                                           : (unsigned char)piece.data[size] > ' '))
        size++;
    return size;
}

/* Takes the byte after a word. Empty lines may precede a request, and spaces may be repeated. */
static int end_word(struct http1_reader *reader, char byte)
{
    static const char stand_in[] = "GET / ";
    struct flow *flow = reader->flow;

    if (buffer_is_empty(reader->token) &&
        (flow->method ? byte == ' ' : byte == '\r' || byte == '\n'))
        return 0;
    if (buffer_is_empty(reader->token) || byte != ' ')
        return fail(EBADMSG, "it is not valid HTTP: the request line is malformed");
    if (take_first_line_part(reader, flow->method ? &flow->target : &flow->method) < 0)
        return reader->failure;
    reader->before_version = !flow->target;
    if (flow->target && llhttp_execute(&reader->parser, stand_in, strlen(stand_in)) != HPE_OK)
        return fail(EIO, "the HTTP parser cannot be started");
    return 0;
}

/*
 * llhttp refuses a method that is not on its list and a target that is not ASCII, both of which
 * real servers take. So these two are read here, and llhttp is given a stand-in for them.
 */
static int read_method_and_target(struct http1_reader *reader, struct evbuffer *in)
{
    while (reader->before_version && !buffer_is_empty(in)) {
        struct blob piece = buffer_front(in);

        NEED(piece.data);
        size_t size = word_size(piece, !reader->flow->method);
        if (on_piece(&reader->parser, piece.data, size) < 0)
            return reader->failure;
        if (size < piece.size)
            TRY(end_word(reader, piece.data[size++]));
        evbuffer_drain(in, size);
    }
    return 0;
}

int http1_read(struct http1_reader *reader, struct evbuffer *in, bool at_end)
{
    llhttp_t *parser = &reader->parser;

    if (reader->raw)
        return read_raw(reader->flow, in, at_end);
    TRY(read_method_and_target(reader, in));
    while (!reader->complete && !buffer_is_empty(in) && !buffer_is_full(reader->flow->body)) {
        struct blob piece = buffer_front(in);

        NEED(piece.data);
        llhttp_errno_t error = llhttp_execute(parser, piece.data, piece.size);
        if (reader->failure)
            return reader->failure;
        if (error != HPE_OK && error != HPE_PAUSED)
            return fail(EBADMSG, "it is not valid HTTP: %s", llhttp_get_error_reason(parser));
        evbuffer_drain(in,
                       error ? (size_t)(llhttp_get_error_pos(parser) - piece.data) : piece.size);
    }
    if (!at_end || reader->complete || !buffer_is_empty(in))
        return 0;
    llhttp_finish(parser);
    return reader->complete ? 0 : fail(EPIPE, "the connection ended within a message");
}

static int put(struct evbuffer *out, const char *first, const char *second, const char *third)
{
    const char *parts[] = {first, second, third};

    ARRAY_EACH (part, parts)
        NEED(evbuffer_add(out, *part, strlen(*part)) == 0);
    return 0;
}

/* Each field starts by ending the line before it. */
static int put_fields(struct evbuffer *out, const fields *list)
{
    VEC_EACH (field, list) {
        TRY(put(out, "\r\n", field->name, ": "));
        NEED(evbuffer_add(out, field->value, strlen(field->value)) == 0);
    }
    return 0;
}

static int put_request_line(const struct http1_writer *writer, const struct flow *flow,
                            struct evbuffer *out)
{
    /* A proxy is asked about the whole server by a URL with no path. */
    const char *target = writer->origin && *flow->target == '*' ? "" : flow->target;

    TRY(put(out, flow->method, " ", writer->origin ?: ""));
    TRY(put(out, target, " HTTP/1.1\r\nHost: ", flow->authority));
    return writer->authorization ? put(out, "\r\nProxy-Authorization: ", writer->authorization, "")
                                 : 0;
}

static int put_status_line(const struct flow *flow, struct evbuffer *out)
{
    const char status[] = {(char)('0' + flow->status / 100 % 10),
                           (char)('0' + flow->status / 10 % 10), (char)('0' + flow->status % 10),
                           ' ', '\0'};
    return put(out, "HTTP/1.1 ", status, flow->reason ? flow->reason : "");
}

static int put_head(struct http1_writer *writer, const struct flow *flow, struct evbuffer *out)
{
    bool chunked =
        flow->length == LENGTH_UNKNOWN && !flow->bodiless && !flow->websocket && !writer->old_peer;

    writer->framing = chunked ? HTTP1_CHUNKED : HTTP1_AS_IS;
    TRY(flow->method ? put_request_line(writer, flow, out) : put_status_line(flow, out));
    TRY(put_fields(out, &flow->fields));
    if (flow->length != LENGTH_UNKNOWN)
        NEED(evbuffer_add_printf(out, "\r\nContent-Length: %" PRId64, flow->length) > 0);
    if (flow->websocket)
        return put(out, "\r\nConnection: Upgrade", "\r\nUpgrade: websocket", "\r\n\r\n");
    return put(out, chunked ? "\r\nTransfer-Encoding: chunked" : "",
               writer->closes ? "\r\nConnection: close" : "", "\r\n\r\n");
}

int http1_write(struct http1_writer *writer, struct flow *flow, struct evbuffer *out)
{
    if (!flow->has_head || writer->framing == HTTP1_FINISHED || buffer_is_full(out))
        return 0;
    if (writer->framing == HTTP1_UNSTARTED) {
        size_t before = evbuffer_get_length(out);

        TRY(put_head(writer, flow, out));
        writer->head_size = evbuffer_get_length(out) - before;
    }
    bool chunked = writer->framing == HTTP1_CHUNKED;
    size_t size = evbuffer_get_length(flow->body);

    if (size > 0) {
        NEED(!chunked || evbuffer_add_printf(out, "%zx\r\n", size) > 0);
        NEED(evbuffer_add_buffer(out, flow->body) == 0);
        NEED(!chunked || evbuffer_add(out, "\r\n", 2) == 0);
    }
    if (!flow->ended)
        return 0;
    writer->framing = HTTP1_FINISHED;
    if (!chunked)
        return 0;
    TRY(put(out, "0", "", ""));
    TRY(put_fields(out, &flow->trailers));
    return put(out, "\r\n", "\r\n", "");
}
