#include "gateway/tunnel.h"

#include <unistd.h>

#include "base/fd.h"
#include "gateway/client.h"
#include "gateway/dial.h"
#include "gateway/search.h"
#include "gateway/sniff.h"
#include "gateway/upstream.h"

#define PIPE_SIZE (256 << 10)
#define MOVES_PER_TURN 16
#define HTTP2_SETTINGS 4

/* A client that stays silent for this long may be waiting for a server that speaks first. */
#define REQUEST_PATIENCE_SECONDS 5

struct direction {
    struct wire *from, *to;
    int pipe[2]; /* held only while bytes wait in it */
    size_t waiting;
};

struct tunnel {
    struct direction up, down; /* `up` is from the client */
    struct route route;
    struct dial *dial;
    struct refusal
        *unless_http; /* the proxy gave no tunnel, which only plain HTTP can do without */
    bool sniffing, server_spoke;
    size_t sent_early; /* bytes that went on before the client's protocol was known */
};

static void tunnel_free(struct tunnel *tunnel)
{
    for (int end = 0; end < 2; end++) {
        fd_close(&tunnel->up.pipe[end]);
        fd_close(&tunnel->down.pipe[end]);
    }
    dial_cancel(tunnel->dial);
    wire_free(tunnel->up.from);
    wire_free(tunnel->up.to);
    free(tunnel->unless_http);
    free(tunnel);
}

static void tunnel_reset(struct tunnel *tunnel)
{
    wire_reset(TAKE(tunnel->up.from));
    wire_reset(TAKE(tunnel->up.to));
    tunnel_free(tunnel);
}

static bool borrow_pipe(struct direction *direction)
{
    int *spare = direction->from->gateway->spare_pipe;

    if (direction->pipe[0] >= 0)
        return true;
    if (spare[0] >= 0) {
        direction->pipe[0] = fd_take(&spare[0]);
        direction->pipe[1] = fd_take(&spare[1]);
        return true;
    }
    if (pipe2(direction->pipe, O_NONBLOCK | O_CLOEXEC) < 0)
        return false;
    fcntl(direction->pipe[0], F_SETPIPE_SZ, PIPE_SIZE);
    return true;
}

/* Only an empty pipe is shared, so no byte can cross from one tunnel to another. */
static void return_pipe(struct direction *direction)
{
    int *spare = direction->from->gateway->spare_pipe;

    for (int end = 0; end < 2 && direction->waiting == 0 && direction->pipe[end] >= 0; end++) {
        fd_close(&spare[end]);
        spare[end] = fd_take(&direction->pipe[end]);
    }
}

static void splice_in(struct direction *direction)
{
    struct wire *from = direction->from;

    if (!borrow_pipe(direction)) {
        from->failed = true;
        return;
    }
    ssize_t got = splice(from->fd, NULL, direction->pipe[1], NULL, PIPE_SIZE, SPLICE_F_NONBLOCK);
    if (got < 0)
        wire_note_error(from, &from->readable);
    else if (got == 0)
        from->ended = true;
    else if (wire_spend(direction->to, got))
        direction->waiting = got;
    else /* what the pipe holds must never be sent */
        fd_close(&direction->pipe[0]), fd_close(&direction->pipe[1]);
}

static void splice_out(struct direction *direction)
{
    struct wire *to = direction->to;
    ssize_t sent =
        splice(direction->pipe[0], NULL, to->fd, NULL, direction->waiting, SPLICE_F_NONBLOCK);

    if (sent < 0)
        wire_note_error(to, &to->writable);
    else
        direction->waiting -= sent;
}

static bool move_once(struct direction *direction)
{
    const struct wire *from = direction->from, *to = direction->to;

    if (from->failed || to->failed || !buffer_is_empty(to->out))
        return false;
    if (direction->waiting > 0 && to->writable)
        splice_out(direction);
    else if (direction->waiting == 0 && from->readable && !from->ended)
        splice_in(direction);
    else
        return false;
    return true;
}

static void move(struct direction *direction)
{
    struct wire *from = direction->from, *to = direction->to;
    int moves = 0;

    /* What was read before the tunnel began goes first. */
    if (!buffer_is_empty(from->in))
        to->failed |= evbuffer_add_buffer(to->out, from->in) < 0;
    if (!buffer_is_empty(to->out))
        wire_flush(to);
    while (moves < MOVES_PER_TURN && move_once(direction))
        moves++;
    if (moves == MOVES_PER_TURN)
        wake(from->wakeup);
    if (moves > 1 && !from->outbound)
        wire_acknowledge(from);
    return_pipe(direction);
    if (from->ended && direction->waiting == 0)
        wire_shut(to);
}

static void refuse(struct tunnel *tunnel, const char *name, const char *error)
{
    struct ruling ruling = {.rule = "name-mismatch",
                            .remedy = "connect to the name that the TLS handshake gives"};
    struct refusal refusal;

    refusal_deny(&refusal, ruling, NULL, "%s%s", error, name);
    route_report(tunnel->up.from->gateway, &tunnel->route, &refusal);
    tunnel->up.from->failed = true;
}

/* Plain HTTP names a host in every request, so every request is judged. */
static void hand_to_http(struct tunnel *tunnel)
{
    const struct wire *server = tunnel->up.to;

    if (server && tunnel->sent_early == 0 && !tunnel->server_spoke && !server->ended)
        upstream_adopt(TAKE(tunnel->up.to));
    client_serve(TAKE(tunnel->up.from), &tunnel->route);
    tunnel_reset(tunnel);
}

static enum sniffed sniff_client(struct wire *client, char name[HOST_NAME_SIZE])
{
    wire_fill(client);
    size_t size = evbuffer_get_length(client->in);
    const uint8_t *data = evbuffer_pullup(client->in, -1);

    return data || size == 0 ? sniff(data, size, name) : SNIFF_MALFORMED;
}

/* No byte of the client's may reach the proxy unjudged, so there is no server to send any to. */
static void await_request(void *owner)
{
    struct tunnel *tunnel = owner;
    struct wire *client = tunnel->up.from;
    char name[HOST_NAME_SIZE];
    enum sniffed sniffed = sniff_client(client, name);

    if (sniffed == SNIFF_HTTP) {
        hand_to_http(tunnel);
    } else if (sniffed != SNIFF_PARTIAL_TEXT || client->ended || client->failed) {
        route_report(client->gateway, &tunnel->route, tunnel->unless_http);
        tunnel_reset(tunnel);
    }
}

/* False if the tunnel is gone. */
static bool check_client(struct tunnel *tunnel)
{
    struct wire *client = tunnel->up.from, *server = tunnel->up.to;
    char name[HOST_NAME_SIZE];
    enum sniffed sniffed = sniff_client(client, name);
    size_t size = evbuffer_get_length(client->in);

    if (sniffed == SNIFF_HTTP) {
        hand_to_http(tunnel);
        return false;
    }
    if (sniffed == SNIFF_MALFORMED || (sniffed == SNIFF_PARTIAL_TLS && client->ended)) {
        refuse(tunnel, "", "the client's first message is malformed or too long");
    } else if (sniffed == SNIFF_TLS &&
               !search_means(client->gateway, name, tunnel->route.name->text)) {
        refuse(tunnel, *name ? name : "no name", "the TLS handshake asks for ");
    } else if (sniffed == SNIFF_TLS || sniffed == SNIFF_OTHER || client->ended) {
        evbuffer_drain(client->in, tunnel->sent_early);
        tunnel->sniffing = false;
    } else if (sniffed == SNIFF_PARTIAL_TEXT && size > tunnel->sent_early) {
        const uint8_t *data = evbuffer_pullup(client->in, -1);

        /* A client that sends a few letters and awaits an answer must not hang. */
        server->failed |=
            evbuffer_add(server->out, data + tunnel->sent_early, size - tunnel->sent_early) < 0;
        tunnel->sent_early = size;
    }
    if (tunnel->sniffing && !buffer_is_empty(server->out))
        wire_flush(server);
    return true;
}

/*
 * An HTTP/2 server sends its settings first. They are held back, because once the client's preface
 * comes, the gateway will answer it with its own.
 */
static bool holds_server(struct tunnel *tunnel)
{
    struct wire *server = tunnel->up.to;
    uint8_t start[4];

    if (!tunnel->sniffing || tunnel->server_spoke)
        return false;
    wire_fill(server);
    if (evbuffer_copyout(server->in, start, sizeof(start)) == sizeof(start) && start[0] == 0 &&
        start[1] == 0 && start[3] == HTTP2_SETTINGS && !server->ended)
        return true;
    tunnel->server_spoke = !buffer_is_empty(server->in);
    return false;
}

static void pump(void *owner)
{
    struct tunnel *tunnel = owner;
    struct wire *client = tunnel->up.from, *server = tunnel->up.to;

    if (server && tunnel->sniffing && !check_client(tunnel))
        return;
    if (server && !tunnel->sniffing)
        move(&tunnel->up);
    if (server && !holds_server(tunnel))
        move(&tunnel->down);
    if (client->failed || (server && server->failed))
        tunnel_reset(tunnel);
    else if (client->shut && server && server->shut)
        tunnel_free(tunnel);
}

static struct tunnel *tunnel_new(struct wire *client)
{
    struct tunnel *tunnel = malloc(sizeof(*tunnel));

    if (!tunnel) {
        wire_reset(client);
        return NULL;
    }
    *tunnel = (struct tunnel){.up = {.from = client, .pipe = {-1, -1}},
                              .down = {.to = client, .pipe = {-1, -1}}};
    wire_hand_to(client, pump, tunnel, GATEWAY_BUSY_SECONDS);
    return tunnel;
}

static void on_dialled(void *owner, struct wire *server, const struct refusal *refusal)
{
    struct tunnel *tunnel = owner;

    tunnel->dial = NULL;
    if (refusal && refusal->unless_http && (tunnel->unless_http = malloc(sizeof(*refusal)))) {
        *tunnel->unless_http = *refusal;
        wire_hand_to(tunnel->up.from, await_request, tunnel,
                     tunnel->route.to.port == 80 ? GATEWAY_WAITING_SECONDS
                                                 : REQUEST_PATIENCE_SECONDS);
        return;
    }
    if (!server) {
        tunnel_reset(tunnel);
        return;
    }
    tunnel->up.to = tunnel->down.from = server;
    wire_hand_to(server, pump, tunnel, GATEWAY_BUSY_SECONDS);
}

void tunnel_open(struct wire *client, const struct route *route)
{
    struct tunnel *tunnel = tunnel_new(client);

    if (!tunnel)
        return;
    tunnel->route = *route;
    tunnel->route.unseen = true;
    tunnel->sniffing = route->name;
    /* The dial does not wait for the client, since some servers speak first. */
    tunnel->dial = dial_start(client->gateway, &tunnel->route, DIAL_PLAIN, on_dialled, tunnel);
    client->failed |= !tunnel->dial;
}

void tunnel_join(struct wire *one, struct wire *other)
{
    struct tunnel *tunnel = tunnel_new(one);

    if (tunnel)
        on_dialled(tunnel, other, NULL);
    else
        wire_reset(other);
}
