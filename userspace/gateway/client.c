#include "gateway/client.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include "gateway/authority.h"
#include "gateway/http1.h"
#include "gateway/http2.h"
#include "gateway/reply.h"
#include "gateway/request.h"

#define TLS_HANDSHAKE 22
#define LINGER_SECONDS 5

struct http_client {
    struct wire *wire;
    struct origin_server dialled;
    bool (*step)(struct http_client *client); /* false when the connection is over */
    struct asker asker;                       /* for the connection as a whole */
    struct http2 *http2;

    struct exchange *exchange;
    struct http1_reader reader;
    struct http1_writer writer;
    bool unreadable, aborted;
};

/* Closing with unread bytes would reset the connection, and could take the reply with it. */
static bool linger(struct http_client *client)
{
    struct wire *wire = client->wire;

    wire_fill(wire);
    buffer_clear(wire->in);
    wire_flush(wire);
    if (!buffer_is_empty(wire->out))
        return !wire->failed;
    if (client->aborted) {
        /* Where the framing shows that a reply was cut, a reset could only lose more of it. */
        wire->failed |= client->writer.old_peer || client->reader.raw;
        return false;
    }
    if (!wire->shut)
        wire_set_idle(wire, LINGER_SECONDS);
    wire_shut(wire);
    return !wire->failed && !wire->ended;
}

static int begin_exchange(struct http_client *client)
{
    NEED(client->exchange = exchange_new(client->wire->gateway, client->wire->wakeup));
    client->writer = (struct http1_writer){0};
    wire_set_idle(client->wire, GATEWAY_BUSY_SECONDS);
    return http1_begin(&client->reader, &client->exchange->request, HTTP_REQUEST);
}

static void read_request(struct http_client *client)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    struct exchange *exchange = client->exchange;
    struct flow *request = &exchange->request;
    struct wire *wire = client->wire;
    size_t unread = evbuffer_get_length(wire->in);
    bool had_ended = request->ended;
    int result = http1_read(&client->reader, wire->in, wire->ended);

    if (result < 0) {
        client->unreadable = true;
        exchange_reject(exchange, result);
    } else if (request->has_head && !exchange->routed) {
        client->writer.old_peer = client->reader.parser.http_minor == 0;
        request_route(exchange, &client->dialled);
        if (request->expects_continue && exchange->refused)
            client->unreadable = true; /* whether its body follows is now the client's choice */
        else if (request->expects_continue && exchange->routed)
            wire->failed |= evbuffer_add(wire->out, go_on, sizeof(go_on) - 1) < 0;
    } else if (unread != evbuffer_get_length(wire->in) || had_ended != request->ended) {
        wake(exchange->back);
    }
    if (unread > 0 && !request->ended)
        wire_acknowledge(wire);
    /* The rest of the body is read and dropped, because the next request follows it. */
    if (exchange->routed && !exchange->held_by_back && !buffer_is_empty(request->body)) {
        buffer_clear(request->body);
        wake(wire->wakeup);
    }
}

static int write_reply(struct http_client *client)
{
    struct exchange *exchange = client->exchange;
    struct flow *reply = &exchange->reply;

    reply_advance(exchange);
    if (reply->has_head && client->writer.framing == HTTP1_UNSTARTED) {
        /* Only now is it known whether the bytes after the request are a WebSocket's. */
        client->reader.raw = reply->websocket;
        exchange->request.ended |= client->reader.complete && !reply->websocket;
        client->writer.closes = client->unreadable || client->writer.old_peer || reply->websocket ||
                                (client->reader.complete && !client->reader.keep_alive);
        if (reply->websocket)
            wake(client->wire->wakeup);
    }
    bool was_full = buffer_is_full(reply->body);
    TRY(http1_write(&client->writer, reply, client->wire->out));
    if (was_full && !buffer_is_full(reply->body))
        wake(client->wire->wakeup);
    return 0;
}

static void end_exchange(struct http_client *client)
{
    client->aborted = client->exchange->reply.broken;
    exchange_release_front(TAKE(client->exchange));
    wire_set_idle(client->wire, GATEWAY_WAITING_SECONDS);
    if (client->aborted || client->unreadable || client->writer.closes ||
        !client->reader.keep_alive)
        client->step = linger;
    if (client->step == linger || client->wire->ended || !buffer_is_empty(client->wire->in))
        wake(client->wire->wakeup);
}

static bool is_finished(const struct http_client *client)
{
    const struct flow *reply = &client->exchange->reply;

    if (reply->broken)
        return buffer_is_empty(reply->body);
    return client->writer.framing == HTTP1_FINISHED &&
           (client->reader.complete || client->writer.closes || client->unreadable);
}

static bool speak_http1(struct http_client *client)
{
    struct wire *wire = client->wire;

    wire_fill(wire);
    if (!client->exchange && buffer_is_empty(wire->in) && wire->ended) {
        client->step = linger;
        return linger(client);
    }
    if (!client->exchange && !buffer_is_empty(wire->in) && begin_exchange(client) < 0)
        return false;
    if (client->exchange && !wire->failed) {
        if (!client->unreadable)
            read_request(client);
        wire->failed |= write_reply(client) < 0;
        if (is_finished(client))
            end_exchange(client);
    }
    wire_flush(wire);
    /*
     * Over TLS a client that stops sending has gone. Over TCP it may still be reading, but a
     * request that awaits approval must not go out long after its client has given up.
     */
    bool has_gone = client->exchange && wire->ended && !client->reader.raw &&
                    (wire->tls || client->exchange->asker.question);
    return !wire->failed && !has_gone;
}

static bool speak_http2(struct http_client *client)
{
    return http2_pump(client->http2);
}

static bool awaits_approval(struct http_client *client)
{
    return route_awaits_approval(client->wire->gateway, &client->dialled.route, &client->asker,
                                 client->wire->wakeup);
}

/* HTTP/2 always starts with its preface, whatever was negotiated. */
static bool choose_version(struct http_client *client)
{
    struct wire *wire = client->wire;
    char start[4];

    wire_fill(wire);
    if (awaits_approval(client) ||
        evbuffer_copyout(wire->in, start, sizeof(start)) < (ssize_t)sizeof(start))
        return !wire->failed && !wire->ended;
    client->step = speak_http1;
    if (memcmp(start, "PRI ", sizeof(start)) == 0) {
        client->step = speak_http2;
        if (!(client->http2 = http2_new(wire, &client->dialled)))
            return false;
    }
    return client->step(client);
}

static bool shake_hands(struct http_client *client)
{
    struct wire *wire = client->wire;
    struct refusal refusal;
    bool complete = wire_handshake(wire);

    /* No session ticket follows the client's last message, so nothing else would answer it. */
    wire_acknowledge(wire);
    if (complete) {
        client->step = choose_version;
        return choose_version(client);
    }
    if (wire->failed) {
        authority_explain(wire->tls, &refusal);
        route_report(wire->gateway, &client->dialled.route, &refusal);
        ERR_clear_error();
    }
    return !wire->failed;
}

static bool choose_security(struct http_client *client)
{
    struct wire *wire = client->wire;
    const struct name *name = client->dialled.route.name;
    uint8_t first = 0;

    if (name && buffer_is_empty(wire->in) && recv(wire->fd, &first, 1, MSG_PEEK) < 0)
        return errno == EAGAIN && !wire->failed;
    client->dialled.tls = first == TLS_HANDSHAKE;
    client->step = client->dialled.tls ? shake_hands : choose_version;
    if (client->dialled.tls)
        wire->tls = authority_accept(wire->gateway, wire->fd, name->text);
    return (wire->tls || !client->dialled.tls) && client->step(client);
}

static void pump(void *owner)
{
    struct http_client *client = owner;

    if (client->step(client))
        return;
    asker_leave(&client->asker);
    http2_free(client->http2);
    if (client->exchange)
        exchange_release_front(client->exchange);
    http1_free(&client->reader);
    wire_free(client->wire);
    free(client);
}

void client_serve(struct wire *wire, const struct route *route)
{
    struct http_client *client = malloc(sizeof(*client));

    if (!client) {
        wire_reset(wire);
        return;
    }
    *client = (struct http_client){.wire = wire, .dialled.route = *route, .step = choose_security};
    wire_hand_to(wire, pump, client,
                 awaits_approval(client) ? GATEWAY_BUSY_SECONDS : GATEWAY_WAITING_SECONDS);
}
