#include "gateway/tcp.h"

#include <unistd.h>

#include "base/fd.h"
#include "gateway/client.h"
#include "gateway/dns.h"
#include "gateway/hold.h"
#include "gateway/tunnel.h"
#include "ipc/message.h"
#include "netrules/endpoint.h"
#include "synthetic.h"

#define ACCEPTS_PER_TURN 32

static bool is_service(const struct bly_destination *to, uint32_t place, uint16_t port)
{
    return bly_synthetic_place(&to->address) == place && to->port == port;
}

static void serve(struct wire *client, const struct route *route, struct ruling ruling)
{
    if (!ruling.allowed)
        wire_reset(client);
    else if (ruling.opened)
        client_serve(client, route);
    else
        tunnel_open(client, route);
}

static void on_answered(struct wire *client, const struct route *route)
{
    serve(client, route, route_admit(client->gateway, route));
}

static void dispatch(struct wire *client, const struct bly_destination *dialled)
{
    struct gateway *gateway = client->gateway;
    struct route route = route_from(gateway, dialled);
    bool dns = dns_is_ours(gateway, dialled);
    bool forwarder = is_service(dialled, BLY_SYNTHETIC_FORWARDER, HOST_FORWARDER_PORT);
    bool asks = !dns && route_needs_approval(gateway, &route);
    struct ruling ruling = dns || forwarder || asks
                               ? (struct ruling){.allowed = true, .opened = forwarder}
                               : route_admit(gateway, &route);

    if (!ruling.allowed || !route_has_room(gateway, &route)) {
        wire_reset(client);
        return;
    }
    client->counted = true;
    gateway->clients++;
    if (dns)
        dns_serve(client);
    else if (asks)
        hold_open(client, &route, on_answered);
    else
        serve(client, &route, ruling);
}

/* A connection that cannot be accepted would wait, and would keep the loop awake. */
static void shed(struct gateway *gateway, int listener)
{
    struct refusal refusal;

    fd_close(&gateway->spare_fd);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0) {
        wire_reset(wire_new(gateway, fd, NULL));
        refusal_over_limit(&refusal, "connections, for want of descriptors", (int)gateway->clients);
        report_refusal(gateway, EVENT_CONNECT, "connect", "?", &refusal);
    }
    gateway->spare_fd = fcntl(listener, F_DUPFD, 0);
}

static void on_connection(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        struct wire *client = fd < 0 ? NULL : wire_new(context, fd, NULL);
        union endpoint local = {0};

        if (fd < 0 && errno == EMFILE)
            shed(context, listener);
        if (!client)
            return;
        /* Under TPROXY, the socket's local address is the one that the client dialled. */
        if (getsockname(fd, &local.any, &(socklen_t){sizeof(local)}) < 0) {
            wire_reset(client);
            continue;
        }
        struct bly_destination dialled = endpoint_destination(&local, BLY_TCP);
        dispatch(client, &dialled);
    }
}

int tcp_listen(struct gateway *gateway, int fd)
{
    if (gateway->spare_fd < 0)
        gateway->spare_fd = fcntl(fd, F_DUPFD, 0);
    return gateway_watch(gateway, fd, on_connection, gateway);
}

void tcp_join(struct gateway *gateway, struct message *message)
{
    struct refusal refusal;
    const char *target = json_member(message->json, "target");
    const char *rule = json_member(message->json, "rule"),
               *error = json_member(message->json, "error");
    if (!target || !rule)
        return;
    if (message->fd_count != 2 || gateway->clients >= GATEWAY_CLIENTS_MAX) {
        if (error)
            refusal_fail(&refusal, 502, rule, "cannot connect: %s", error);
        else
            refusal_over_limit(&refusal, "connections", GATEWAY_CLIENTS_MAX);
        report_refusal(gateway, EVENT_CONNECT, "accept", target, &refusal);
        return;
    }
    struct wire *outer = wire_new(gateway, fd_take(&message->fds[0]), NULL);
    struct wire *inner = wire_new(gateway, fd_take(&message->fds[1]), NULL);
    if (!outer || !inner) {
        wire_reset(outer);
        wire_reset(inner);
        return;
    }
    report_allowed(gateway, EVENT_CONNECT, "accept", target, rule);
    outer->counted = true;
    gateway->clients++;
    tunnel_join(outer, inner);
}
