#include "daemon/http/visit.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/event.h"
#include "base/text.h"

#define ENVELOPE_END 2
#define REASON_MAX 400

static const struct failure_kind {
    int error, status, connect_status;
    const char *code;
} kinds[] = {
    {EINVAL, 400, 400, "invalid_argument"},
    {EBADMSG, 400, 400, "invalid_argument"},
    {EILSEQ, 400, 400, "invalid_argument"},
    {EKEYREJECTED, 401, 401, "unauthenticated"},
    {EPERM, 403, 403, "permission_denied"},
    {ENOENT, 404, 404, "not_found"},
    {ETIME, 408, 504, "deadline_exceeded"},
    {EEXIST, 409, 409, "already_exists"},
    {ENOTEMPTY, 412, 400, "failed_precondition"},
    {EMSGSIZE, 413, 429, "resource_exhausted"},
    {EDQUOT, 429, 429, "resource_exhausted"},
    {ENOSYS, 501, 501, "unimplemented"},
    {NOT_RUNNING, 502, 502, "unavailable"},
    {ENOTCONN, 503, 503, "unavailable"},
    {ETIMEDOUT, 504, 504, "deadline_exceeded"},
    {ENOSPC, 507, 429, "resource_exhausted"},
    {ENODATA, 500, 500, "data_loss"},
    {EIO, 500, 500, "internal"},
};

static const struct failure_kind *kind_of(int result)
{
    const struct failure_kind *kind = kinds;

    while (kind->error != -result && kind->error != EIO)
        kind++;
    return kind;
}

int http_status_of(int result)
{
    return kind_of(result)->status;
}

int visit_abandon(struct visit *visit)
{
    visit->client.broken = true;
    return fail(ECONNRESET, "the client has gone");
}

int visit_wait(struct visit *visit, struct duplex *other, uint64_t milliseconds)
{
    for (uint64_t now = clock_milliseconds(), deadline = now + milliseconds;;
         now = clock_milliseconds()) {
        bool moved = duplex_move(&visit->client);

        moved |= other && duplex_move(other);
        if (visit->client.broken)
            return visit_abandon(visit);
        if (moved)
            return 0;
        if (now >= deadline)
            return fail(ETIME, "nothing was sent or taken for too long");
        struct pollfd watched[] = {duplex_poll(&visit->client),
                                   other ? duplex_poll(other) : (struct pollfd){.fd = -1},
                                   {.fd = visit->probation}};
        if (poll(watched, COUNT(watched), (int)(deadline - now)) < 0)
            return fail_errno("cannot wait for the client");
        if (watched[2].revents)
            return visit_abandon(visit);
    }
}

int visit_flush(struct visit *visit)
{
    while (evbuffer_get_length(visit->client.out))
        TRY(visit_wait(visit, NULL, VISIT_STALL_MILLISECONDS));
    return 0;
}

int visit_continue(struct visit *visit)
{
    bool expects = strcasecmp(http_field(&visit->request, "expect") ?: "", "100-continue") == 0;

    if (expects && !visit->continued)
        NEED(evbuffer_add_printf(visit->client.out, "HTTP/1.1 100 Continue\r\n\r\n") > 0);
    visit->continued = true;
    return 0;
}

int visit_read(struct visit *visit, struct blob *piece)
{
    struct http_message *request = &visit->request;

    TRY(visit_continue(visit));
    buffer_clear(request->body);
    for (;;) {
        TRY(http_message_read(request, visit->client.in, visit->client.ended));
        NEED((*piece = contents_of(request->body)).data);
        if (piece->size || request->is_complete)
            return piece->size > 0;
        TRY(visit_wait(visit, NULL, VISIT_STALL_MILLISECONDS));
    }
}

/* Moves the body to `unread` until that has `size` bytes. Returns 0 if the body ends first. */
static int gather(struct visit *visit, struct evbuffer *unread, size_t size)
{
    struct blob piece = {0};

    while (evbuffer_get_length(unread) < size) {
        int more = visit_read(visit, &piece);

        if (more <= 0)
            return more;
        NEED(evbuffer_add(unread, piece.data, piece.size) == 0);
    }
    return 1;
}

static int take_object(struct visit *visit, struct evbuffer *unread, size_t size)
{
    const char *text = size ? (const char *)evbuffer_pullup(unread, (ssize_t)size) : "{}";
    json_error_t error;

    NEED(text);
    json_decref(visit->body);
    visit->body = json_loadb(text, size ?: strlen(text), 0, &error);
    evbuffer_drain(unread, size);
    if (!visit->body)
        return fail(EBADMSG, "the body is not valid JSON, at byte %d", error.position);
    return json_is_object(visit->body) ? 0 : fail(EBADMSG, "the body must be a JSON object");
}

int visit_read_envelope(struct visit *visit, struct evbuffer *unread)
{
    uint8_t prefix[GRPC_PREFIX_SIZE];
    int size = 0, is_whole = gather(visit, unread, sizeof(prefix));

    if (is_whole == 0 && !evbuffer_get_length(unread))
        return 0;
    if (is_whole > 0) {
        evbuffer_remove(unread, prefix, sizeof(prefix));
        TRY(size = grpc_read_prefix(prefix, VISIT_JSON_MAX));
        is_whole = gather(visit, unread, size);
    }
    TRY(is_whole);
    if (!is_whole)
        return fail(EBADMSG, "the body ends in the middle of an envelope");
    return take_object(visit, unread, size) ?: 1;
}

int visit_read_json(struct visit *visit, bool enveloped)
{
    SCOPED_BUFFER whole = evbuffer_new();
    int more = 1;

    NEED(whole);
    if (visit->request.length <= VISIT_JSON_MAX)
        TRY(more = gather(visit, whole, VISIT_JSON_MAX + 1));
    if (more)
        return fail(EMSGSIZE, "the body is larger than %d MiB", VISIT_JSON_MAX >> 20);
    if (!enveloped)
        return take_object(visit, whole, evbuffer_get_length(whole));
    TRY(visit_read_envelope(visit, whole));
    return visit->body && !evbuffer_get_length(whole)
               ? 0
               : fail(EBADMSG, "the body must have one envelope");
}

int respond_head(struct visit *visit, int status, const char *reason, const char *fields,
                 int64_t length)
{
    bool has_body =
        status >= 200 && status != 204 && status != 304 && !text_is(visit->method ?: "", "HEAD");
    struct evbuffer *out = visit->client.out;
    int failed = evbuffer_add_printf(out, "HTTP/1.1 %d %s\r\n%s", status, reason, fields);

    visit->closes |= !visit->request.keeps_alive;
    visit->chunked = has_body && length < 0 && visit->request.parser.http_minor == 1;
    visit->responding = true;
    if (length >= 0)
        failed |= evbuffer_add_printf(out, "Content-Length: %" PRId64 "\r\n", length);
    failed |=
        evbuffer_add_printf(out, "%s%s\r\n", visit->chunked ? "Transfer-Encoding: chunked\r\n" : "",
                            visit->closes && status >= 200 ? "Connection: close\r\n" : "");
    NEED(failed >= 0);
    return 0;
}

int respond_begin(struct visit *visit, const char *content_type)
{
    const char *fields = arena_printf(
        visit->arena,
        "Content-Type: %s\r\nX-Content-Type-Options: nosniff\r\nX-Accel-Buffering: no\r\n",
        content_type);

    NEED(fields);
    return respond_head(visit, 200, "OK", fields, -1);
}

int respond_queue(struct visit *visit, struct blob data)
{
    struct evbuffer *out = visit->client.out;

    if (data.size == 0 || text_is(visit->method ?: "", "HEAD"))
        return 0;
    NEED((!visit->chunked || evbuffer_add_printf(out, "%zx\r\n", data.size) > 0) &&
         evbuffer_add(out, data.data, data.size) == 0 &&
         (!visit->chunked || evbuffer_add(out, "\r\n", 2) == 0));
    return 0;
}

int respond_write(struct visit *visit, struct blob data)
{
    TRY(respond_queue(visit, data));
    return is_full(visit->client.out) ? visit_flush(visit) : 0;
}

int respond_end(struct visit *visit)
{
    if (visit->chunked)
        NEED(evbuffer_add_printf(visit->client.out, "0\r\n\r\n") > 0);
    return 0;
}

static int respond_whole(struct visit *visit, int status, const char *reason, const char *fields,
                         json_t *json)
{
    SCOPED_FREE char *text = json ? json_dumps(json, JSON_COMPACT) : NULL;

    json_decref(json);
    NEED(text && fields &&
         (fields = arena_printf(visit->arena, "Content-Type: application/json\r\n%s", fields)));
    TRY(respond_head(visit, status, reason, fields, (int64_t)strlen(text)));
    return respond_queue(visit, blob_of(text));
}

int respond_json(struct visit *visit, int status, const char *fields, json_t *json)
{
    return respond_whole(visit, status, status < 300 ? "OK" : "Failed", fields, json);
}

int respond_empty(struct visit *visit)
{
    return respond_head(visit, 204, "No Content", "", -1);
}

static int write_envelope(struct visit *visit, uint8_t flags, json_t *json)
{
    json_auto_t *own = json;
    size_t size = own ? json_dumpb(own, NULL, 0, JSON_COMPACT) : 0;
    SCOPED_FREE char *envelope = size ? malloc(GRPC_PREFIX_SIZE + size) : NULL;

    NEED(envelope);
    *envelope = (char)flags;
    memcpy(envelope + 1, &(uint32_t){htobe32(size)}, sizeof(uint32_t));
    json_dumpb(own, envelope + GRPC_PREFIX_SIZE, size, JSON_COMPACT);
    if (!visit->responding)
        TRY(respond_begin(visit, "application/connect+json"));
    return respond_write(visit, (struct blob){envelope, GRPC_PREFIX_SIZE + size});
}

int respond_event(struct visit *visit, json_t *event)
{
    return write_envelope(visit, 0, event);
}

static json_t *connect_error(int result)
{
    return json_pack("{ss so}", "code", kind_of(result)->code, "message",
                     json_utf8(error_message()));
}

int respond_last_event(struct visit *visit, int result)
{
    TRY(write_envelope(visit, ENVELOPE_END,
                       result < 0 ? json_pack("{so}", "error", connect_error(result))
                                  : json_object()));
    return respond_end(visit);
}

static int write_failure(struct visit *visit, int result)
{
    const struct failure_kind *kind = kind_of(result);
    char reason[REASON_MAX];

    snprintf(reason, sizeof(reason), "%.*s", REASON_MAX - 1,
             visit->errors == ERRORS_IN_REASON ? error_message() : kind->code);
    for (char *at = reason; *at; at++)
        *at = (char)(*at < ' ' || *at > '~' ? '?' : *at);
    if (visit->errors == ERRORS_CONNECT_STREAM)
        return respond_last_event(visit, result);
    if (visit->responding)
        return result;
    if (visit->errors == ERRORS_CONNECT)
        return respond_whole(visit, kind->connect_status, reason, "", connect_error(result));
    return respond_whole(
        visit, kind->status, reason, "",
        json_pack("{si so}", "code", kind->status, "message", json_utf8(error_message())));
}

void respond_failure(struct visit *visit, int result)
{
    visit->closes |= !visit->request.is_complete || result == -EKEYREJECTED || result == -EBADMSG;
    if (write_failure(visit, result) < 0)
        visit->client.broken = true;
}
