#include "daemon/http/duplex.h"

#include <openssl/err.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/fd.h"

int duplex_open(struct duplex *duplex)
{
    NEED((duplex->in = evbuffer_new()) && (duplex->out = evbuffer_new()));
    return 0;
}

void duplex_close(struct duplex *duplex)
{
    if (duplex->call)
        client_cancel(duplex->call);
    SSL_free(duplex->tls);
    fd_close(&duplex->fd);
    buffer_release(&duplex->in);
    buffer_release(&duplex->out);
    *duplex = DUPLEX_NONE;
}

/* Turns a result of OpenSSL's into one as read() and write() give. */
static ssize_t from_tls(struct duplex *duplex, int result)
{
    int error = SSL_get_error(duplex->tls, result);
    bool waits = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;

    ERR_clear_error();
    if (waits)
        duplex->tls_waits |= error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    errno = waits ? EAGAIN : ECONNRESET;
    return result > 0 ? result : error == SSL_ERROR_ZERO_RETURN ? 0 : -1;
}

/* The next bytes to send, gathered so that small writes do not each make a packet. */
static struct blob next_piece(struct duplex *duplex)
{
    size_t size = MIN(evbuffer_get_length(duplex->out), API_CHUNK_SIZE);

    return (struct blob){size ? (const char *)evbuffer_pullup(duplex->out, (ssize_t)size) : NULL,
                         size};
}

static void move_on_socket(struct duplex *duplex)
{
    struct blob piece = next_piece(duplex);
    char buffer[API_CHUNK_SIZE];
    ssize_t size;

    duplex->tls_waits = 0;
    if (piece.size) {
        size = !piece.data   ? 0
               : duplex->tls ? from_tls(duplex, SSL_write(duplex->tls, piece.data, (int)piece.size))
                             : send(duplex->fd, piece.data, piece.size, MSG_NOSIGNAL);
        duplex->broken |= size == 0 || (size < 0 && errno != EAGAIN);
        evbuffer_drain(duplex->out, MAX(size, 0));
    }
    if (duplex->ended || is_full(duplex->in))
        return;
    size = duplex->tls ? from_tls(duplex, SSL_read(duplex->tls, buffer, sizeof(buffer)))
                       : recv(duplex->fd, buffer, sizeof(buffer), 0);
    bool failed = size < 0 ? errno != EAGAIN : evbuffer_add(duplex->in, buffer, size) < 0;
    duplex->broken |= failed;
    duplex->ended = size == 0 || failed;
}

/* The call is left alone while `in` is full, since it would take in all that comes. */
static void move_in_call(struct duplex *duplex)
{
    Bailey__V1__PortData sent = BAILEY__V1__PORT_DATA__INIT, *got;
    struct blob piece = next_piece(duplex);
    struct client *call = duplex->call;
    int result = 0;

    if (duplex->ended || is_full(duplex->in))
        return;
    if (piece.data && client_queued(call) < DUPLEX_FULL) {
        sent.data = (ProtobufCBinaryData){piece.size, (uint8_t *)piece.data};
        result = client_send(call, &sent.base);
        evbuffer_drain(duplex->out, piece.size);
    }
    result = result ?: client_exchange(call, false);
    while (result == 0 && (result = client_receive(call, false, (ProtobufCMessage **)&got)) > 0)
        result = evbuffer_add(duplex->in, got->data.data, got->data.len);
    duplex->ended = result != -EAGAIN;
    duplex->broken = duplex->ended && result < 0;
}

struct duplex_progress {
    size_t in, out, queued, ended, broken, has_shaken_hands;
};

static struct duplex_progress progress_of(const struct duplex *duplex)
{
    return (struct duplex_progress){evbuffer_get_length(duplex->in),
                                    evbuffer_get_length(duplex->out),
                                    duplex->call ? client_queued(duplex->call) : 0,
                                    duplex->ended,
                                    duplex->broken,
                                    duplex->tls && SSL_is_init_finished(duplex->tls)};
}

bool duplex_move(struct duplex *duplex)
{
    const struct duplex_progress before = progress_of(duplex);

    (duplex->call ? move_in_call : move_on_socket)(duplex);
    if (duplex->broken)
        evbuffer_drain(duplex->out, before.out);
    const struct duplex_progress after = progress_of(duplex);
    return memcmp(&before, &after, sizeof(after)) != 0;
}

struct pollfd duplex_poll(const struct duplex *duplex)
{
    bool reads = !duplex->ended && !is_full(duplex->in);
    int events = (reads ? POLLIN : 0) | (evbuffer_get_length(duplex->out) ? POLLOUT : 0);

    if (duplex->call)
        return (struct pollfd){reads ? duplex->call->fd : -1, client_events(duplex->call), 0};
    if (duplex->tls)
        events = duplex->tls_waits;
    return (struct pollfd){events ? duplex->fd : -1, (short)events, 0};
}

void duplex_shut(struct duplex *duplex)
{
    if (duplex->shut || evbuffer_get_length(duplex->out))
        return;
    duplex->shut = true;
    if (duplex->tls)
        SSL_shutdown(duplex->tls);
    if (duplex->call)
        client_end_input(duplex->call);
    else
        shutdown(duplex->fd, SHUT_WR);
}
