#include "gateway/wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define TLS_RECORD_SIZE 16384

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct wire *wire = context;

    (void)fd;
    /* TLS may need to write in order to read, or the reverse, so any event unblocks both. */
    if (what & (EV_READ | EV_WRITE))
        wire->readable = wire->writable = true;
    else if (what & EV_TIMEOUT)
        wire->failed = true;
    wire->pump(wire->owner);
}

struct wire *wire_new(struct gateway *gateway, int fd, const struct route *route)
{
    struct wire *wire = malloc(sizeof(*wire));

    if (!wire) {
        close(fd);
        return NULL;
    }
    *wire = (struct wire){
        .gateway = gateway,
        .fd = fd,
        .wakeup =
            event_new(gateway->loop, fd, EV_READ | EV_WRITE | EV_ET | EV_PERSIST, on_event, wire),
        .in = evbuffer_new(),
        .out = evbuffer_new(),
        .readable = true,
        .writable = true,
    };
    if (!wire->wakeup || !wire->in || !wire->out) {
        wire_free(wire);
        return NULL;
    }
    if (route) {
        wire->outbound = true;
        wire->route = *route;
        LIST_INSERT_HEAD(&gateway->outbound, wire, link);
    }
    return wire;
}

void wire_free(struct wire *wire)
{
    if (!wire)
        return;
    if (wire->failed)
        setsockopt(wire->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    if (wire->outbound)
        LIST_REMOVE(wire, link);
    wire->gateway->clients -= wire->counted;
    if (wire->wakeup)
        event_free(wire->wakeup);
    buffer_free(wire->in);
    buffer_free(wire->out);
    SSL_free(wire->tls);
    close(wire->fd);
    free(wire);
}

void wire_reset(struct wire *wire)
{
    if (wire)
        wire->failed = true;
    wire_free(wire);
}

void wire_set_idle(struct wire *wire, int idle_seconds)
{
    if (event_add(wire->wakeup, &(struct timeval){.tv_sec = idle_seconds}) < 0) {
        wire->failed = true;
        wake(wire->wakeup);
    }
}

void wire_hand_to(struct wire *wire, void (*pump)(void *owner), void *owner, int idle_seconds)
{
    wire->pump = pump;
    wire->owner = owner;
    wire_set_idle(wire, idle_seconds);
    wake(wire->wakeup);
}

void wire_note_error(struct wire *wire, bool *ready)
{
    if (errno == EAGAIN)
        *ready = false;
    else if (errno != EINTR)
        wire->failed = true;
}

static void note_tls_error(struct wire *wire, int result, bool *ready)
{
    int error = SSL_get_error(wire->tls, result);

    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        *ready = false;
    else if (error == SSL_ERROR_ZERO_RETURN && ready == &wire->readable)
        wire->ended = true;
    else
        wire->failed = true;
    /* OpenSSL's error queue is per thread, so an error left in it would fail another wire. */
    if (wire->failed || wire->ended)
        ERR_clear_error();
}

static bool may_read(const struct wire *wire)
{
    return wire->readable && !wire->ended && !wire->failed && !buffer_is_full(wire->in);
}

void wire_fill(struct wire *wire)
{
    char data[TLS_RECORD_SIZE];

    while (may_read(wire)) {
        int got = wire->tls ? SSL_read(wire->tls, data, sizeof(data))
                            : (int)recv(wire->fd, data, sizeof(data), 0);

        if (got > 0)
            wire->failed |= evbuffer_add(wire->in, data, got) < 0;
        else if (wire->tls)
            note_tls_error(wire, got, &wire->readable);
        else if (got == 0)
            wire->ended = true;
        else
            wire_note_error(wire, &wire->readable);
    }
}

void wire_acknowledge(const struct wire *wire)
{
    setsockopt(wire->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

bool wire_spend(struct wire *wire, size_t size)
{
    struct refusal refusal;

    if (!wire->outbound || gateway_spend(wire->gateway, size))
        return true;
    refusal_over_budget(&refusal, wire->gateway);
    route_report(wire->gateway, &wire->route, &refusal);
    wire->failed = wire->over_budget = true;
    return false;
}

void wire_count_head_as(struct wire *wire, size_t written, size_t counted)
{
    if (wire_spend(wire, counted))
        wire->excused += written;
}

static size_t write_some(struct wire *wire)
{
    if (!wire->tls) {
        int sent = evbuffer_write(wire->out, wire->fd);

        if (sent < 0)
            wire_note_error(wire, &wire->writable);
        return MAX(sent, 0);
    }
    int size = MIN(evbuffer_get_length(wire->out), TLS_RECORD_SIZE);
    const void *data = evbuffer_pullup(wire->out, size);
    int sent = data ? SSL_write(wire->tls, data, size) : -1;

    if (sent <= 0) {
        note_tls_error(wire, sent, &wire->writable);
        return 0;
    }
    evbuffer_drain(wire->out, sent);
    return sent;
}

void wire_flush(struct wire *wire)
{
    size_t size = evbuffer_get_length(wire->out);
    bool was_full = buffer_is_full(wire->out);
    size_t excused = MIN(wire->excused, size - wire->paid);

    wire->excused -= excused;
    if (!wire->failed && size > wire->paid && wire_spend(wire, size - wire->paid - excused))
        wire->paid = size;
    while (wire->paid > 0 && wire->writable && !wire->failed)
        wire->paid -= write_some(wire);
    if (may_read(wire) || (was_full && !buffer_is_full(wire->out)))
        wake(wire->wakeup);
}

void wire_shut(struct wire *wire)
{
    if (wire->shut || wire->failed || !buffer_is_empty(wire->out))
        return;
    int result = wire->tls ? SSL_shutdown(wire->tls) : 0;

    if (result < 0)
        note_tls_error(wire, result, &wire->writable);
    else
        wire->shut = true;
    if (wire->shut)
        shutdown(wire->fd, SHUT_WR);
}

bool wire_handshake(struct wire *wire)
{
    int result = wire->failed ? 0 : SSL_do_handshake(wire->tls);

    if (result == 1)
        return true;
    int error = SSL_get_error(wire->tls, result);
    wire->failed |= error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE;
    return false;
}

void wires_review(struct gateway *gateway)
{
    struct wire *wire;

    LIST_FOREACH(wire, &gateway->outbound, link)
    {
        if (wire->failed || route_review(gateway, &wire->route))
            continue;
        wire->failed = true;
        wake(wire->wakeup);
    }
}
