#include "gateway/reply.h"

#include <sys/param.h>

#include "base/text.h"

/* A body up to this size is awaited whole, so that its reply can state a length. */
#define AWAITED_SIZE_MAX (GATEWAY_BUFFER_FULL / 2)

static int scrub_fields(struct exchange *exchange, fields *list)
{
    VEC_EACH (field, list) {
        TRY(scrub_text(&exchange->arena, &exchange->scrubber.echoes, &field->name));
        TRY(scrub_text(&exchange->arena, &exchange->scrubber.echoes, &field->value));
    }
    return 0;
}

static enum framing framing_of(const struct flow *response)
{
    const char *type = flow_get(response, "content-type") ?: "";

    if (response->websocket)
        return FRAMING_WEBSOCKET;
    if (response->status != 200 || text_after(type, "application/grpc-web-text"))
        return FRAMING_NONE;
    if (text_after(type, "application/vnd.amazon.eventstream"))
        return FRAMING_EVENT_STREAM;
    return text_after(type, "application/grpc") || text_after(type, "application/connect+")
               ? FRAMING_GRPC
               : FRAMING_NONE;
}

/* Whether the client may want each line at once. */
static bool is_live(const struct flow *response)
{
    const char *type = flow_get(response, "content-type") ?: "";

    return response->length == LENGTH_UNKNOWN || strcasestr(type, "event-stream") ||
           strcasestr(type, "ndjson") || strcasestr(type, "jsonl");
}

static bool names_coding(const struct field *field, const char *name)
{
    return strcasecmp(field->name, name) == 0 && *field->value &&
           strcasecmp(field->value, "identity") != 0;
}

/* We ask for no compression. A server that compresses anyway would hide an echo from us. */
static int start_decoding(struct exchange *exchange)
{
    struct flow *response = &exchange->response;
    bool opaque = false;
    size_t layers = 0;

    VEC_EACH (field, &response->fields) {
        opaque |= names_coding(field, "grpc-encoding") ||
                  names_coding(field, "connect-content-encoding") ||
                  names_coding(field, "sec-websocket-extensions");
        if (names_coding(field, "content-encoding"))
            opaque |=
                layers++ > 0 || response->websocket ||
                (strcasecmp(field->value, "gzip") != 0 && strcasecmp(field->value, "deflate") != 0);
    }
    /* How well a guess compresses beside a secret tells how much of it is right. */
    exchange->inflates_in_blocks = layers > 0 && !response->bodiless && !is_live(response);
    if (layers > 0)
        response->length = LENGTH_UNKNOWN;
    if (opaque && (!response->bodiless || response->websocket))
        return fail(ENOTSUP, "the reply has an encoding that cannot be searched for secrets");
    if (layers == 0 || response->bodiless)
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
    struct evbuffer *in = exchange->response.body, *out = exchange->inflated;
    z_stream *stream = exchange->inflater;
    uint8_t plain[16384];

    while (!buffer_is_full(out)) {
        struct blob piece = buffer_front(in);
        size_t room = MIN(sizeof(plain), GATEWAY_BUFFER_FULL - evbuffer_get_length(out));

        stream->next_in = (uint8_t *)piece.data;
        stream->avail_in = piece.size;
        stream->next_out = plain;
        stream->avail_out = room;
        int result = inflate(stream, Z_SYNC_FLUSH);
        evbuffer_drain(in, piece.size - stream->avail_in);
        NEED(evbuffer_add(out, plain, room - stream->avail_out) == 0);
        if (result == Z_BUF_ERROR && buffer_is_empty(in))
            break;
        if (result == Z_STREAM_END)
            inflateReset(stream);
        else if (result != Z_OK)
            return fail(EBADMSG, "the reply's compression is damaged");
    }
    return 0;
}

static int scrub_body(struct exchange *exchange, struct evbuffer *in, bool ended)
{
    struct scrubber *scrubber = &exchange->scrubber;
    struct evbuffer *out = exchange->reply.body;

    if (exchange->messages.framing != FRAMING_NONE) {
        TRY(messages_scrub(&exchange->messages, scrubber, in, out));
        bool cut = ended && (exchange->messages.left > 0 || !buffer_is_empty(in));
        return cut ? fail(EBADMSG, "the reply ends within a message") : 0;
    }
    if (!exchange->range.cuts)
        return scrub_stream(scrubber, in, evbuffer_get_length(in), ended, out);
    SCOPED_BUFFER wide = evbuffer_new();
    NEED(wide);
    TRY(scrub_stream(scrubber, in, evbuffer_get_length(in), ended, wide));
    TRY(range_cut(&exchange->range, wide, out));
    bool cut = ended && exchange->range.left > 0 && !exchange->response.bodiless;
    return cut ? fail(EBADMSG, "the reply is shorter than its range") : 0;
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
    if (!exchange_is_watched(exchange))
        NEED(evbuffer_add_buffer(reply->body, plain) == 0);
    else if (!exchange->inflates_in_blocks || more || ended)
        TRY(scrub_body(exchange, plain, ended));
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

/* The head is scrubbed before it is read, so that no choice here depends on a value in it. */
static int start_watching(struct exchange *exchange)
{
    struct flow *response = &exchange->response;
    struct scrubber *scrubber = &exchange->scrubber;

    TRY(scrub_fields(exchange, &response->fields));
    if (response->reason)
        TRY(scrub_text(&exchange->arena, &scrubber->echoes, &response->reason));
    TRY(range_narrow(&exchange->range, response));
    exchange->messages.framing = framing_of(response);
    scrubber->same_length = exchange->range.cuts || exchange->messages.framing != FRAMING_NONE;
    scrubber->live = is_live(response) && !scrubber->same_length;
    return start_decoding(exchange);
}

static int begin(struct exchange *exchange)
{
    struct flow *response = &exchange->response, *reply = &exchange->reply;

    if (response->reason && strpbrk(response->reason, "\r\n"))
        response->reason = NULL;
    if (exchange->drops_cookies)
        flow_remove(response, "set-cookie");
    if (exchange_is_watched(exchange))
        TRY(start_watching(exchange));
    TRY(move_body(exchange));

    reply->status = response->status;
    reply->reason = response->reason;
    reply->fields = response->fields;
    reply->websocket = response->websocket;
    reply->bodiless = response->bodiless;
    reply->length = response->length;
    /* A placeholder is not as long as its secret. */
    if (exchange_is_watched(exchange) && !exchange->range.cuts && !reply->bodiless &&
        reply->length != LENGTH_UNKNOWN)
        reply->length = reply->ended ? (int64_t)evbuffer_get_length(reply->body) : LENGTH_UNKNOWN;
    reply->has_head = true;
    return 0;
}

static bool awaits_body(const struct exchange *exchange)
{
    const struct flow *response = &exchange->response;

    return exchange_is_watched(exchange) && !exchange->reply.has_head && !response->ended &&
           !response->broken && !response->bodiless && !is_live(response) &&
           response->length <= AWAITED_SIZE_MAX && !flow_get(response, "content-encoding");
}

static void report_echoes(struct exchange *exchange)
{
    struct ruling ruling = {.rule = "secret-echo",
                            .remedy = "none: the reply went on with a placeholder for the secret"};
    struct refusal refusal;

    VEC_EACH (echo, &exchange->scrubber.echoes) {
        if (!echo->caught || echo->reported)
            continue;
        refusal_deny(&refusal, ruling, NULL, "the reply held the value of %s", echo->secret);
        report_refusal(exchange->gateway, EVENT_HTTP, "reply", exchange->shown, &refusal);
        VEC_EACH (other, &exchange->scrubber.echoes)
            other->reported |= other->secret == echo->secret;
    }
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
    report_echoes(exchange);
    if (was_full && !buffer_is_full(response->body))
        wake(exchange->back);
}
