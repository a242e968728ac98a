#include "gateway/reply.h"

#include "base/text.h"

/* A body up to this size is awaited whole, so that its reply can state a length. */
#define AWAITED_SIZE_MAX (GATEWAY_BUFFER_FULL / 2)

static bool is_watched(const struct exchange *exchange)
{
    return exchange->scrubber.swaps.count > 0;
}

static int scrub_fields(struct exchange *exchange, fields *list)
{
    VEC_EACH (field, list) {
        TRY(scrub_text(&exchange->arena, &exchange->scrubber.swaps, &field->name));
        TRY(scrub_text(&exchange->arena, &exchange->scrubber.swaps, &field->value));
    }
    return 0;
}

static enum scrub_framing framing_of(const struct flow *response)
{
    const char *type = flow_get(response, "content-type");

    if (response->websocket)
        return SCRUB_WEBSOCKET;
    if (!type || text_after(type, "application/grpc-web-text"))
        return SCRUB_UNFRAMED;
    return text_after(type, "application/grpc") || text_after(type, "application/connect+")
               ? SCRUB_GRPC
               : SCRUB_UNFRAMED;
}

/* We ask for no compression. A server that compresses anyway would hide an echo from us. */
static int start_decoding(struct exchange *exchange)
{
    struct flow *response = &exchange->response;
    size_t layers = 0;

    VEC_EACH (field, &response->fields) {
        bool coding = strcasecmp(field->name, "content-encoding") == 0;

        if ((!coding && strcasecmp(field->name, "grpc-encoding") != 0) || !*field->value ||
            strcasecmp(field->value, "identity") == 0)
            continue;
        if (!coding || layers++ > 0 ||
            (strcasecmp(field->value, "gzip") != 0 && strcasecmp(field->value, "deflate") != 0))
            return fail(ENOTSUP, "the reply has an encoding that cannot be searched for secrets");
    }
    if (layers == 0)
        return 0;
    flow_remove(response, "content-encoding");
    NEED(exchange->inflated = evbuffer_new());
    z_stream *inflater = arena_alloc(&exchange->arena, 1, sizeof(*inflater));
    NEED(inflater && inflateInit2(inflater, MAX_WBITS + 32) == Z_OK);
    exchange->inflater = inflater;
    return 0;
}

/* Stops when `inflated` is full, so that a small body cannot become a large buffer. */
static int decode(struct exchange *exchange)
{
    struct evbuffer *in = exchange->response.body;
    z_stream *stream = exchange->inflater;
    uint8_t plain[16384];

    while (!buffer_is_full(exchange->inflated)) {
        struct blob piece = buffer_front(in);

        stream->next_in = (uint8_t *)piece.data;
        stream->avail_in = piece.size;
        stream->next_out = plain;
        stream->avail_out = sizeof(plain);
        int result = inflate(stream, Z_SYNC_FLUSH);
        evbuffer_drain(in, piece.size - stream->avail_in);
        NEED(evbuffer_add(exchange->inflated, plain, sizeof(plain) - stream->avail_out) == 0);
        if (result == Z_BUF_ERROR && buffer_is_empty(in))
            break;
        if (result == Z_STREAM_END)
            inflateReset(stream);
        else if (result != Z_OK)
            return fail(EBADMSG, "the reply's compression is damaged");
    }
    return 0;
}

static int move_body(struct exchange *exchange)
{
    struct flow *response = &exchange->response, *reply = &exchange->reply;
    struct evbuffer *plain = exchange->inflater ? exchange->inflated : response->body;

    if (exchange->inflater)
        TRY(decode(exchange));
    bool more = exchange->inflater && buffer_is_full(plain);
    bool ended = response->ended && !more;

    if (ended && exchange->inflater && exchange->inflater->total_in > 0)
        return fail(EBADMSG, "the reply's compression is cut short");
    if (is_watched(exchange))
        TRY(scrub_stream(&exchange->scrubber, plain, ended, reply->body));
    else
        NEED(evbuffer_add_buffer(reply->body, plain) == 0);
    if (more)
        wake(exchange->front);
    if (ended) {
        TRY(scrub_fields(exchange, &response->trailers));
        reply->trailers = response->trailers;
    }
    reply->ended = ended;
    reply->broken = response->broken && !more;
    return 0;
}

static int begin(struct exchange *exchange)
{
    struct flow *response = &exchange->response, *reply = &exchange->reply;

    if (is_watched(exchange) && !response->bodiless)
        TRY(start_decoding(exchange));
    exchange->scrubber.framing = framing_of(response);
    TRY(scrub_fields(exchange, &response->fields));
    if (response->reason && strpbrk(response->reason, "\r\n"))
        response->reason = NULL;
    if (response->reason)
        TRY(scrub_text(&exchange->arena, &exchange->scrubber.swaps, &response->reason));
    TRY(move_body(exchange));

    reply->status = response->status;
    reply->reason = response->reason;
    reply->fields = response->fields;
    reply->websocket = response->websocket;
    reply->bodiless = response->bodiless;
    reply->length = response->length;
    /* A placeholder is not as long as its secret. */
    if (is_watched(exchange) && !reply->bodiless && reply->length != LENGTH_UNKNOWN)
        reply->length = reply->ended ? (int64_t)evbuffer_get_length(reply->body) : LENGTH_UNKNOWN;
    reply->has_head = true;
    return 0;
}

static bool awaits_body(const struct exchange *exchange)
{
    const struct flow *response = &exchange->response;

    return is_watched(exchange) && !response->ended && !response->broken && !response->bodiless &&
           response->length != LENGTH_UNKNOWN && response->length <= AWAITED_SIZE_MAX;
}

void reply_advance(struct exchange *exchange)
{
    struct flow *response = &exchange->response, *reply = &exchange->reply;
    bool was_full = buffer_is_full(response->body);
    struct refusal refusal;

    if (exchange->refused || !response->has_head || reply->ended || reply->broken ||
        buffer_is_full(reply->body) || awaits_body(exchange))
        return;
    if ((reply->has_head ? move_body(exchange) : begin(exchange)) < 0) {
        refusal_fail(&refusal, 502, exchange->rule, "%s", error_message());
        exchange_refuse(exchange, &refusal);
    }
    if (was_full && !buffer_is_full(response->body))
        wake(exchange->back);
}
