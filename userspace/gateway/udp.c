#include "gateway/udp.h"

#include <sys/param.h>

#include "gateway/dial.h"
#include "gateway/dns.h"
#include "gateway/lookup.h"
#include "gateway/packet.h"
#include "netrules/endpoint.h"
#include "synthetic.h"

#define DATAGRAM_MAX 65535
#define DATAGRAMS_PER_TURN 32

struct listener {
    struct gateway *gateway;
    int raw_fd;
    size_t lookups;
    LIST_HEAD(, udp_flow) flows;
};

struct udp_flow {
    LIST_ENTRY(udp_flow) link;
    struct listener *listener;
    struct datagram ends;
    struct route route;
    struct asker asker;
    loop_event *answered; /* null where the user was not asked */
    struct dial *dial;
    struct evbuffer *early; /* datagrams that came before the dial's end, each after its size */
    struct wire *server;
};

/* With no payload, tells the client that the port is closed. A datagram may always be lost. */
static void send_back(const struct listener *listener, const struct datagram *ends,
                      const struct blob *payload)
{
    uint8_t headers[PACKET_HEADERS_MAX];
    union endpoint to = endpoint_of(&ends->client.address, 0);
    struct iovec parts[] = {
        {headers,
         payload ? packet_reply(ends, *payload, headers) : packet_unreachable(ends, headers)},
        {payload ? (void *)payload->data : NULL, payload ? payload->size : 0},
    };
    struct msghdr message = {
        .msg_name = &to, .msg_namelen = sizeof(to), .msg_iov = parts, .msg_iovlen = COUNT(parts)};

    sendmsg(listener->raw_fd, &message, MSG_DONTWAIT);
}

static void flow_end(struct udp_flow *flow, bool refused)
{
    if (refused)
        send_back(flow->listener, &flow->ends, NULL);
    LIST_REMOVE(flow, link);
    flow->listener->gateway->clients--;
    asker_cancel(&flow->asker);
    loop_event_free(&flow->answered);
    dial_cancel(flow->dial);
    buffer_free(flow->early);
    wire_free(flow->server);
    free(flow);
}

static void pump(void *owner)
{
    struct udp_flow *flow = owner;
    struct wire *server = flow->server;
    bool had_failed = server->failed; /* by a timeout or an update, and not by the server */
    char data[DATAGRAM_MAX];

    for (int i = 0; i < DATAGRAMS_PER_TURN && server->readable && !server->failed; i++) {
        ssize_t got = recv(server->fd, data, sizeof(data), 0);

        if (got < 0)
            wire_note_error(server, &server->readable);
        else
            send_back(flow->listener, &flow->ends, &(struct blob){data, got});
    }
    if (server->failed)
        flow_end(flow, server->over_budget || !had_failed);
    else if (server->readable)
        wake(server->wakeup);
}

static void forward(struct udp_flow *flow, struct blob payload)
{
    struct wire *server = flow->server;

    if (!server) {
        if (!buffer_is_full(flow->early) &&
            evbuffer_expand(flow->early, sizeof(payload.size) + payload.size) == 0) {
            evbuffer_add(flow->early, &payload.size, sizeof(payload.size));
            evbuffer_add(flow->early, payload.data, payload.size);
        }
        return;
    }
    /* An empty datagram can signal too, so it counts against the upload budget. */
    if (!server->failed && wire_spend(server, payload.size + 1) &&
        send(server->fd, payload.data, payload.size, 0) < 0 && errno == ECONNREFUSED)
        send_back(flow->listener, &flow->ends, NULL);
    wake(server->wakeup);
}

static void on_dialled(void *owner, struct wire *server, const struct refusal *refusal)
{
    struct udp_flow *flow = owner;
    char data[DATAGRAM_MAX];
    size_t size;

    (void)refusal;
    flow->dial = NULL;
    flow->server = server;
    if (!server) {
        flow_end(flow, true);
        return;
    }
    wire_hand_to(server, pump, flow, GATEWAY_WAITING_SECONDS);
    while (evbuffer_remove(flow->early, &size, sizeof(size)) > 0 &&
           evbuffer_remove(flow->early, data, size) >= 0)
        forward(flow, (struct blob){data, size});
}

static bool start_dial(struct udp_flow *flow)
{
    flow->dial = dial_start(flow->listener->gateway, &flow->route, DIAL_PLAIN, on_dialled, flow);
    return flow->dial;
}

CALLBACK(on_answered)
{
    struct udp_flow *flow = context;
    struct gateway *gateway = flow->listener->gateway;

    if (!route_awaits_approval(gateway, &flow->route, &flow->asker, flow->answered) &&
        !(route_admit(gateway, &flow->route).allowed && start_dial(flow)))
        flow_end(flow, true);
}

static bool start_asking(struct udp_flow *flow)
{
    flow->answered = evtimer_new(flow->listener->gateway->loop, on_answered, flow);
    asker_doubt_soon(&flow->asker);
    wake(flow->answered);
    return flow->answered;
}

static struct udp_flow *flow_start(struct listener *listener, const struct datagram *ends)
{
    struct gateway *gateway = listener->gateway;
    struct route route = route_from(gateway, &ends->server);
    bool asks = route_needs_approval(gateway, &route);

    if (!(asks || route_admit(gateway, &route).allowed) || !route_has_room(gateway, &route))
        return NULL;
    struct udp_flow *flow = malloc(sizeof(*flow));
    if (!flow)
        return NULL;
    *flow = (struct udp_flow){
        .listener = listener, .ends = *ends, .route = route, .early = evbuffer_new()};
    LIST_INSERT_HEAD(&listener->flows, flow, link);
    gateway->clients++;
    if (flow->early && (asks ? start_asking(flow) : start_dial(flow)))
        return flow;
    flow_end(flow, false);
    return NULL;
}

static bool is_same(const struct bly_destination *one, const struct bly_destination *other)
{
    return one->port == other->port && memcmp(one->address.byte, other->address.byte, 16) == 0;
}

static void answer(const struct listener *listener, const struct datagram *ends,
                   struct lookup *lookup)
{
    uint8_t reply[DNS_REPLY_MAX];
    size_t size = lookup_answer(lookup, reply, sizeof(reply));

    lookup_end(lookup);
    if (size > 0)
        send_back(listener, ends, &(struct blob){(const char *)reply, size});
}

/* A query that may have to wait for the host's name servers. */
struct udp_query {
    struct listener *listener;
    struct datagram ends;
    struct lookup lookup;
};

static void advance_query(evutil_socket_t fd, short what, void *context)
{
    struct udp_query *query = context;

    (void)fd, (void)what;
    if (!lookup_advance(&query->lookup))
        return;
    answer(query->listener, &query->ends, &query->lookup);
    query->listener->lookups--;
    event_free(query->lookup.wakeup);
    free(query);
}

static void look_up(struct listener *listener, const struct datagram *ends, struct blob payload)
{
    struct gateway *gateway = listener->gateway;
    struct udp_query *query =
        listener->lookups < GATEWAY_CLIENTS_MAX ? malloc(sizeof(*query)) : NULL;
    loop_event *wakeup = query ? evtimer_new(gateway->loop, advance_query, query) : NULL;
    struct lookup at_once;

    if (!wakeup) {
        free(query);
        lookup_begin(&at_once, gateway, payload, NULL);
        lookup_advance(&at_once);
        answer(listener, ends, &at_once);
        return;
    }
    query->listener = listener;
    query->ends = *ends;
    listener->lookups++;
    lookup_begin(&query->lookup, gateway, payload, wakeup);
    asker_doubt_soon(&query->lookup.asker);
    advance_query(-1, 0, query);
}

static void deliver(struct listener *listener, const struct datagram *ends, struct blob payload)
{
    struct udp_flow *flow;

    if (dns_is_ours(listener->gateway, &ends->server)) {
        look_up(listener, ends, payload);
        return;
    }
    LIST_FOREACH(flow, &listener->flows, link)
    if (is_same(&flow->ends.client, &ends->client) && is_same(&flow->ends.server, &ends->server))
        break;
    flow = flow ? flow : flow_start(listener, ends);
    if (flow)
        forward(flow, payload);
    else
        send_back(listener, ends, NULL);
}

/* False when nothing is waiting. */
static bool receive(struct listener *listener, int fd)
{
    char data[DATAGRAM_MAX];
    union endpoint client = {0}, server = {0};
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(server))];
    } control = {0};
    struct msghdr message = {.msg_name = &client,
                             .msg_namelen = sizeof(client),
                             .msg_iov = &(struct iovec){data, sizeof(data)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t got = recvmsg(fd, &message, MSG_DONTWAIT);

    if (got < 0)
        return false;
    /* The one option that is set on the socket gives the original destination. */
    memcpy(&server, CMSG_DATA(&control.header), sizeof(server));
    struct datagram ends = {endpoint_destination(&client, BLY_UDP),
                            endpoint_destination(&server, BLY_UDP)};
    /* Outside a pod, a reply to any other address would loop back to us through TPROXY. */
    if (message.msg_controllen > 0 &&
        (listener->gateway->cluster || bly_is_loopback(&ends.client.address) ||
         bly_synthetic_place(&ends.client.address) == BLY_SYNTHETIC_GUEST))
        deliver(listener, &ends, (struct blob){data, got});
    return true;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    for (int i = 0; i < DATAGRAMS_PER_TURN && receive(context, fd); i++)
        continue;
}

int udp_listen(struct gateway *gateway, int fd, int raw_fd)
{
    struct listener *listener = arena_alloc(&gateway->arena, 1, sizeof(*listener));

    NEED(listener);
    *listener = (struct listener){.gateway = gateway, .raw_fd = raw_fd};
    return gateway_watch(gateway, fd, on_readable, listener);
}
