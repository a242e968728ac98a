#include "daemon/http/relay.h"

#include <inttypes.h>
#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "daemon/http/agent.h"
#include "ipc/protocol.h"

#define IDLE_MILLISECONDS 600000
#define SWITCHING_PROTOCOLS 101
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n"

static bool is_named(const struct http_field *field, const char *const *names, size_t count)
{
    while (count-- > 0)
        if (strcasecmp(field->name, names[count]) == 0)
            return true;
    return false;
}

static bool is_for_one_hop(const struct http_field *field)
{
    static const char *const names[] = {
        "connection",   "keep-alive", "proxy-connection", "proxy-authorization", "te",
        "trailer",      "upgrade",    "expect",           "transfer-encoding",   "content-length",
        FIELD_FORWARDED};

    return is_named(field, names, COUNT(names));
}

/* A key is known by its form, in whatever field. Another value of X-API-Key is the server's own. */
static bool holds_credential(const struct http_field *field)
{
    static const char *const tokens[] = {FIELD_ACCESS_TOKEN, FIELD_TRAFFIC_TOKEN};

    for (const char *at = field->value; (at = strstr(at, KEY_PREFIX)); at++)
        if (strspn(at + strlen(KEY_PREFIX), HEX_DIGITS) >= KEY_DIGITS)
            return true;
    return is_named(field, tokens, COUNT(tokens));
}

static int write_fields(const struct http_message *message, bool strips, struct evbuffer *out)
{
    VEC_EACH (field, &message->fields)
        if (!is_for_one_hop(field) && !(strips && holds_credential(field)))
            NEED(evbuffer_add_printf(out, "%s: %s\r\n", field->name, field->value) > 0);
    return 0;
}

/* Any other protocol could carry further requests, with their keys, past this code. */
static bool asks_for_websocket(const struct visit *visit)
{
    return visit->request.parser.upgrade &&
           strcasecmp(http_field(&visit->request, "upgrade") ?: "", "websocket") == 0;
}

int relay_write_head(struct visit *visit, struct duplex *server, int64_t length)
{
    struct evbuffer *out = server->out;
    int failed =
        evbuffer_add_printf(out, "%s %s HTTP/1.1\r\n", visit->method, visit->request.target);

    TRY(write_fields(&visit->request, server->call, out));
    if (length < 0)
        failed |= evbuffer_add_printf(out, "Transfer-Encoding: chunked\r\n");
    else if (length > 0 || visit->request.length == 0)
        failed |= evbuffer_add_printf(out, "Content-Length: %" PRId64 "\r\n", length);
    failed |= evbuffer_add_printf(out, "%s%s\r\n", server->call ? "" : FIELD_FORWARDED ": 1\r\n",
                                  asks_for_websocket(visit) ? UPGRADE : "Connection: close\r\n");
    NEED(failed >= 0);
    return 0;
}

int relay_read_response(struct duplex *server, struct http_message *response)
{
    for (bool had_head = false; !had_head;) {
        bool is_bodiless = response->is_bodiless;

        had_head = response->has_head;
        /* A connection that broke must not pass for the end of a body. */
        int result = http_message_read(response, server->in, server->ended && !server->broken);
        if (result == 0 && server->broken && !response->is_complete &&
            had_head == response->has_head && !evbuffer_get_length(response->body))
            result = fail(ECONNRESET, "the connection broke");
        if (result < 0)
            return fail_within(-NOT_RUNNING, "the response");
        if (!response->has_head)
            break;
        if (response->parser.status_code < 200 &&
            response->parser.status_code != SWITCHING_PROTOCOLS) {
            TRY(http_message_begin(response, HTTP_RESPONSE));
            response->is_bodiless = is_bodiless;
        }
    }
    return 0;
}

/* Returns whether it moved anything. */
static int pass_request(struct visit *visit, struct duplex *server, bool chunked)
{
    struct http_message *request = &visit->request;

    if (is_full(server->out) || visit->has_passed_body)
        return 0;
    TRY(http_message_read(request, visit->client.in, visit->client.ended));
    size_t size = evbuffer_get_length(request->body);
    if (size)
        NEED((!chunked || evbuffer_add_printf(server->out, "%zx\r\n", size) > 0) &&
             evbuffer_add_buffer(server->out, request->body) == 0 &&
             (!chunked || evbuffer_add(server->out, "\r\n", 2) == 0));
    if ((visit->has_passed_body = request->is_complete) && chunked)
        NEED(evbuffer_add_printf(server->out, "0\r\n\r\n") > 0);
    return size > 0;
}

static int pass_head(struct visit *visit, const struct http_message *response)
{
    SCOPED_BUFFER fields = evbuffer_new();
    int status = response->parser.status_code;
    bool switches = status == SWITCHING_PROTOCOLS;

    if (switches && !asks_for_websocket(visit))
        return fail(NOT_RUNNING, "the server switched protocols unasked");
    NEED(fields);
    TRY(write_fields(response, false, fields));
    NEED(evbuffer_add(fields, switches ? UPGRADE : "", switches ? sizeof(UPGRADE) : 1) == 0 &&
         contents_of(fields).data);
    if (status < 400)
        fd_close(&visit->probation);
    visit->closes |= switches || !visit->request.is_complete;
    visit->errors = ERRORS_REST;
    return respond_head(visit, status, response->reason ?: "", contents_of(fields).data,
                        switches ? -1 : response->length);
}

static int pass_response(struct visit *visit, struct duplex *server, struct http_message *response)
{
    if (is_full(visit->client.out))
        return 0;
    TRY(relay_read_response(server, response));
    if (response->has_head && !visit->responding)
        TRY(pass_head(visit, response));
    struct blob piece = contents_of(response->body);
    NEED(piece.data);
    TRY(respond_queue(visit, piece));
    evbuffer_drain(response->body, piece.size);
    return piece.size > 0 || response->is_complete;
}

static int pass_bytes(struct duplex *from, struct duplex *to)
{
    if (!is_full(to->out))
        NEED(evbuffer_add_buffer(to->out, from->in) == 0);
    if (from->ended && !evbuffer_get_length(from->in))
        duplex_shut(to);
    return 0;
}

static int tunnel(struct visit *visit, struct duplex *server)
{
    for (;;) {
        TRY(pass_bytes(&visit->client, server) ?: pass_bytes(server, &visit->client));
        if (visit->client.shut)
            return 0;
        TRY(visit_wait(visit, server, IDLE_MILLISECONDS));
    }
}

int relay(struct visit *visit, struct duplex *server)
{
    SCOPED(http_message_close) struct http_message response = {0};
    bool chunked = visit->request.parser.flags & F_CHUNKED;

    TRY(visit_continue(visit));
    TRY(http_message_begin(&response, HTTP_RESPONSE));
    response.is_bodiless = text_is(visit->method, "HEAD");
    TRY(relay_write_head(visit, server,
                         chunked                     ? -1
                         : visit->request.length > 0 ? visit->request.length
                                                     : 0));
    while (!response.is_complete) {
        int sent = pass_request(visit, server, chunked);
        TRY(sent);
        int received = pass_response(visit, server, &response);
        TRY(received);
        if (visit->client.ended && !response.is_complete)
            return visit_abandon(visit);
        if (!sent && !received)
            TRY(visit_wait(visit, server, IDLE_MILLISECONDS));
    }
    return response.parser.status_code == SWITCHING_PROTOCOLS ? tunnel(visit, server)
                                                              : respond_end(visit);
}

int relay_to_port(struct visit *visit, unsigned port)
{
    SCOPED(duplex_close) struct duplex server = {.fd = -1, .call = &visit->api};
    ProtobufCMessage *connected;

    TRY(agent_log_in(visit, PROOF_PORT));
    TRY(agent_begin(visit, "Connect", json_pack("{si}", "port", port), false));
    int result = agent_receive(visit, UINT64_MAX, &connected);
    if (result == -ENOENT || result == -ENOTEMPTY || result == -EPIPE)
        return -NOT_RUNNING;
    TRY(result);
    return duplex_open(&server) ?: relay(visit, &server);
}
