#include "gateway/upstream.h"

#include "base/text.h"
#include "gateway/dial.h"
#include "gateway/http1.h"
#include "gateway/http2.h"
#include "gateway/proxy.h"

struct upstream {
    LIST_ENTRY(upstream) link;
    struct gateway *gateway;
    struct origin_server server;
    bool offers_h2;

    struct dial *dial;
    TAILQ_HEAD(, exchange) waiting;

    struct wire *wire;
    struct http2 *http2;

    /* HTTP/1.1 carries one exchange at a time. */
    struct exchange *exchange;
    struct http1_reader reader;
    struct http1_writer writer;
};

/* It leaves the pool first, so that an exchange which is sent again does not come back to it. */
static void upstream_free(struct upstream *upstream, const char *cause)
{
    LIST_REMOVE(upstream, link);
    http2_free(upstream->http2);
    if (upstream->exchange)
        upstream_let_go(upstream->exchange, cause);
    http1_free(&upstream->reader);
    wire_free(upstream->wire);
    free(upstream);
}

static bool is_idle(const struct upstream *upstream)
{
    return upstream->wire &&
           (upstream->http2 ? http2_is_idle(upstream->http2) : !upstream->exchange);
}

static bool pool_is_overfull(const struct gateway *gateway)
{
    const struct upstream *upstream;
    size_t idle = 0;

    LIST_FOREACH(upstream, &gateway->upstreams, link)
    idle += is_idle(upstream);
    return idle > GATEWAY_POOL_MAX;
}

/* A proxy's own error page may quote the request, with the password that we added to it. */
static int watch_error_page(const struct upstream *upstream)
{
    struct exchange *exchange = upstream->exchange;
    const struct flow *response = &exchange->response;

    if (!upstream->writer.authorization || response->status < 400 ||
        flow_get(response, "content-encoding"))
        return 0;
    return VEC_PUSH(&exchange->arena, &exchange->scrubber.echoes,
                    (struct echo){.needle = &upstream->gateway->proxy->needle,
                                  .replacement = "removed-by-bailey",
                                  .secret = "the proxy's password"});
}

static int read_response(struct upstream *upstream)
{
    struct exchange *exchange = upstream->exchange;
    struct wire *wire = upstream->wire;
    bool had_head = exchange->response.has_head;
    int result = http1_read(&upstream->reader, wire->in, wire->ended);

    if (!had_head && exchange->response.has_head && watch_error_page(upstream) < 0) {
        exchange->response.has_head = exchange->response.ended = false;
        return -ENOMEM;
    }
    TRY(result);
    if (exchange->response.status != 101 || !upstream->reader.complete || upstream->reader.raw)
        return 0;
    if (!exchange->request.websocket || !exchange->response.websocket) {
        exchange->response.has_head = exchange->response.ended = false;
        return fail(EBADMSG, "it switched to a protocol that was not asked for");
    }
    upstream->reader.raw = true;
    return http1_read(&upstream->reader, wire->in, wire->ended);
}

static int advance(struct upstream *upstream)
{
    struct exchange *exchange = upstream->exchange;
    struct flow *request = &exchange->request, *response = &exchange->response;
    struct wire *wire = upstream->wire;
    size_t unread = evbuffer_get_length(wire->in);
    bool was_full = buffer_is_full(request->body);

    if (!exchange->front || exchange->refused)
        return fail(ECANCELED, "the client has gone");
    exchange->unsent =
        upstream->writer.framing == HTTP1_UNSTARTED && (wire->ended || wire->failed || unread > 0);
    if (exchange->unsent)
        return fail(EPIPE, "the connection was lost");
    size_t written = upstream->writer.head_size;
    TRY(http1_write(&upstream->writer, request, wire->out));
    if (exchange_is_watched(exchange) && upstream->writer.head_size > written)
        wire_count_head_as(wire, upstream->writer.head_size, exchange->head_cost);
    TRY(read_response(upstream));
    if (unread != evbuffer_get_length(wire->in) || (was_full && !buffer_is_full(request->body)))
        wake(exchange->front);
    wire_flush(wire);
    if (upstream->reader.raw && upstream->writer.framing == HTTP1_FINISHED)
        wire_shut(wire);
    return wire->failed && !response->ended ? fail(EPIPE, "the connection was lost") : 0;
}

/* False if the connection is of no further use. */
static bool pump_http1(struct upstream *upstream)
{
    struct wire *wire = upstream->wire;

    wire_fill(wire);
    if (upstream->exchange && advance(upstream) < 0) {
        wire->failed = true;
        return false;
    }
    if (upstream->exchange && !upstream->exchange->response.ended)
        return true;
    if (upstream->exchange) {
        exchange_release_back(TAKE(upstream->exchange), NULL);
        wire_set_idle(wire, GATEWAY_POOLED_SECONDS);
        if (!upstream->reader.keep_alive || upstream->reader.raw || upstream->writer.closes ||
            upstream->writer.framing != HTTP1_FINISHED || !buffer_is_empty(wire->out))
            return false;
    }
    /* Bytes that answer no request would be taken for the answer to the next. */
    return !wire->failed && !wire->ended && buffer_is_empty(wire->in);
}

static void pump(void *owner)
{
    struct upstream *upstream = owner;
    bool alive = upstream->http2 ? http2_pump(upstream->http2) : pump_http1(upstream);

    if (!alive || (is_idle(upstream) && pool_is_overfull(upstream->gateway)))
        upstream_free(upstream, error_message());
}

/*
 * The URL has the name that was judged, whatever form of it the client gave. The connection is used
 * once, since some proxies close it after a reply without saying so.
 */
static int address_to_proxy(struct upstream *upstream, struct exchange *exchange)
{
    const struct route *route = &upstream->wire->route;
    struct http1_writer *writer = &upstream->writer;

    /* With this header the proxy itself would answer TRACE, by sending the request back. */
    flow_remove(&exchange->request, "max-forwards");
    /* After an upgrade, a proxy might read the client's bytes as requests that nobody judged. */
    exchange->request.websocket = false;
    writer->closes = true;
    writer->authorization = upstream->gateway->proxy->authorization;
    writer->origin =
        route->to.port == 80
            ? arena_printf(&exchange->arena, "http://%s", route->name->text)
            : arena_printf(&exchange->arena, "http://%s:%u", route->name->text, route->to.port);
    NEED(writer->origin);
    return 0;
}

static int start_http1(struct upstream *upstream, struct exchange *exchange)
{
    TRY(http1_begin(&upstream->reader, &exchange->response, HTTP_RESPONSE));
    upstream->reader.answers_head = text_is(exchange->request.method, "HEAD");
    upstream->writer = (struct http1_writer){0};
    if (upstream->wire->route.relayed)
        TRY(address_to_proxy(upstream, exchange));
    upstream->exchange = exchange;
    wire_set_idle(upstream->wire, GATEWAY_BUSY_SECONDS);
    return 0;
}

static void start(struct upstream *upstream, struct exchange *exchange)
{
    if (!upstream->wire) {
        TAILQ_INSERT_TAIL(&upstream->waiting, exchange, link);
        return;
    }
    exchange->back = upstream->wire->wakeup;
    wake(exchange->back);
    if ((upstream->http2 ? http2_send(upstream->http2, exchange)
                         : start_http1(upstream, exchange)) < 0)
        exchange_release_back(exchange, error_message());
}

static bool speaks_h2(const struct upstream *upstream)
{
    const uint8_t *protocol;
    unsigned size;

    /* Without TLS there is no negotiation: the client knew what the server speaks. */
    if (!upstream->wire->tls)
        return upstream->offers_h2 && !upstream->wire->route.relayed;
    SSL_get0_alpn_selected(upstream->wire->tls, &protocol, &size);
    return size == 2 && memcmp(protocol, "h2", 2) == 0;
}

static void take_wire(struct upstream *upstream, struct wire *wire)
{
    upstream->wire = wire;
    wire_hand_to(wire, pump, upstream, GATEWAY_POOLED_SECONDS);
    if (speaks_h2(upstream))
        wire->failed |= !(upstream->http2 = http2_new(wire, NULL));
}

static void on_dialled(void *owner, struct wire *wire, const struct refusal *refusal)
{
    struct upstream *upstream = owner;
    struct exchange *exchange;

    upstream->dial = NULL;
    if (wire)
        take_wire(upstream, wire);
    while ((exchange = TAILQ_FIRST(&upstream->waiting))) {
        TAILQ_REMOVE(&upstream->waiting, exchange, link);
        if (!wire)
            exchange_refuse(exchange, refusal);
        if (!exchange->front || exchange->refused || !wire || wire->failed) {
            exchange_release_back(exchange, "the connection was lost");
            continue;
        }
        /* The exchanges that waited to share an HTTP/2 connection now need one each. */
        exchange->offers_h2 = upstream->http2;
        if (is_idle(upstream))
            start(upstream, exchange);
        else
            upstream_send(exchange);
    }
    if (!wire)
        upstream_free(upstream, NULL);
}

static struct upstream *upstream_new(struct gateway *gateway, const struct origin_server *server,
                                     bool offers_h2)
{
    struct upstream *upstream = malloc(sizeof(*upstream));

    if (!upstream)
        return NULL;
    *upstream = (struct upstream){.gateway = gateway, .server = *server, .offers_h2 = offers_h2};
    TAILQ_INIT(&upstream->waiting);
    LIST_INSERT_HEAD(&gateway->upstreams, upstream, link);
    return upstream;
}

/* A connection serves one name only, even where another shares its address and certificate. */
static bool can_carry(const struct upstream *upstream, const struct exchange *exchange)
{
    const struct origin_server *wanted = &exchange->server;

    if (upstream->server.route.name != wanted->route.name ||
        upstream->server.route.to.port != wanted->route.to.port ||
        upstream->server.tls != wanted->tls)
        return false;
    if (!upstream->wire)
        return upstream->offers_h2 && exchange->offers_h2;
    if (upstream->wire->failed || upstream->wire->ended)
        return false;
    if (upstream->http2)
        return exchange->offers_h2 && http2_has_room(upstream->http2);
    /* gRPC needs HTTP/2, so a client that has it gets HTTP/1.1 only if the server chose that. */
    return !upstream->exchange && !exchange->retried &&
           (upstream->offers_h2 || !exchange->offers_h2);
}

static struct upstream *connect_for(struct exchange *exchange)
{
    struct upstream *upstream =
        upstream_new(exchange->gateway, &exchange->server, exchange->offers_h2);
    enum dial_security security = exchange->offers_h2 ? DIAL_TLS_OR_H2 : DIAL_TLS;

    if (!upstream)
        return NULL;
    upstream->dial = dial_start(exchange->gateway, &exchange->server.route,
                                exchange->server.tls ? security : DIAL_HTTP, on_dialled, upstream);
    if (upstream->dial)
        return upstream;
    upstream_free(upstream, NULL);
    return NULL;
}

void upstream_send(struct exchange *exchange)
{
    struct upstream *upstream;

    exchange->held_by_back = true;
    exchange->back = NULL;
    LIST_FOREACH(upstream, &exchange->gateway->upstreams, link)
    if (can_carry(upstream, exchange))
        break;
    upstream = upstream ? upstream : connect_for(exchange);
    if (upstream)
        start(upstream, exchange);
    else
        exchange_release_back(exchange, "out of memory");
}

/* A server may close an idle connection just as a request is sent on it. */
void upstream_let_go(struct exchange *exchange, const char *cause)
{
    if (!exchange_may_retry(exchange)) {
        exchange_release_back(exchange, cause);
        return;
    }
    exchange->retried = true;
    exchange->unprocessed = false;
    flow_restart(&exchange->response);
    upstream_send(exchange);
}

void upstream_adopt(struct wire *wire)
{
    struct upstream *upstream;

    wire->route.unseen = false;
    upstream = upstream_new(wire->gateway, &(struct origin_server){.route = wire->route}, false);
    if (upstream)
        take_wire(upstream, wire);
    else
        wire_free(wire);
}
