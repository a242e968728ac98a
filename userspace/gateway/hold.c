#include "gateway/hold.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "gateway/client.h"
#include "gateway/sniff.h"

/* Node's fetch and Go's client give a TLS handshake ten seconds, and a reply minutes or more. */
#define HANDSHAKE_MILLISECONDS 7000

/* How a ClientHello lists that protocol. */
#define OFFERS_HTTP "\x08http/1.1"

struct hold {
    struct wire *client;
    struct route route;
    struct asker asker;
    hold_done *done;
    loop_event *overdue; /* null once a handshake is */
};

struct opening {
    enum sniffed sniffed;
    bool offers_http;
};

static struct opening peek(const struct wire *client)
{
    uint8_t data[SNIFF_BYTES_MAX];
    char name[HOST_NAME_SIZE];
    ssize_t got = recv(client->fd, data, sizeof(data), MSG_PEEK);
    size_t size = MAX(got, 0);

    return (struct opening){sniff(data, size, name),
                            memmem(data, size, OFFERS_HTTP, strlen(OFFERS_HTTP))};
}

/*
 * A client of TLS or HTTP that stops sending has given up, and its request must not go out later.
 * Any other may still be reading.
 */
static bool has_gone(struct hold *hold)
{
    struct pollfd state = {.fd = hold->client->fd, .events = POLLRDHUP};

    if (hold->client->failed || poll(&state, 1, 0) <= 0)
        return hold->client->failed;
    enum sniffed sniffed = peek(hold->client).sniffed;
    hold->asker.doubted_from = clock_milliseconds();
    return state.revents != POLLRDHUP || sniffed == SNIFF_TLS || sniffed == SNIFF_HTTP;
}

static bool awaits_web_handshake(const struct hold *hold)
{
    if (hold->overdue || !hold->route.name || !hold->client->gateway->authority)
        return false;
    struct opening opening = peek(hold->client);
    return opening.sniffed == SNIFF_TLS && opening.offers_http;
}

static void pump(void *owner)
{
    struct hold *hold = owner;
    struct wire *client = hold->client;

    if (hold->asker.question && has_gone(hold)) {
        asker_leave(&hold->asker);
        wire_reset(client);
    } else if (!route_awaits_approval(client->gateway, &hold->route, &hold->asker,
                                      client->wakeup)) {
        hold->done(client, &hold->route);
    } else if (awaits_web_handshake(hold)) {
        /* The gateway ends TLS itself, and the client then waits for its reply instead. */
        asker_cancel(&hold->asker);
        client_serve(client, &hold->route);
    } else {
        return;
    }
    loop_event_free(&hold->overdue);
    free(hold);
}

CALLBACK(on_overdue)
{
    struct hold *hold = context;

    loop_event_free(&hold->overdue);
    wake(hold->client->wakeup);
}

void hold_open(struct wire *client, const struct route *route, hold_done *done)
{
    struct hold *hold = malloc(sizeof(*hold));
    loop_event *overdue = hold ? evtimer_new(client->gateway->loop, on_overdue, hold) : NULL;

    if (!overdue) {
        free(hold);
        wire_reset(client);
        return;
    }
    *hold = (struct hold){.client = client, .route = *route, .done = done, .overdue = overdue};
    timer_set(overdue, HANDSHAKE_MILLISECONDS);
    wire_hand_to(client, pump, hold, GATEWAY_BUSY_SECONDS);
}
