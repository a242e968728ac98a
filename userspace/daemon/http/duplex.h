/* Bytes both ways, without blocking: on a socket, in TLS, or in a Connect call of the API. */
#pragma once

#include <openssl/ssl.h>
#include <poll.h>

#include "api/client.h"
#include "base/buffer.h"

/* Above this much, a buffer's source is not read. */
#define DUPLEX_FULL (128 << 10)

struct duplex {
    int fd;
    SSL *tls;
    struct client *call; /* borrowed, in place of those two */
    struct evbuffer *in, *out;
    short tls_waits; /* what its last read and write are waiting for */
    bool ended;      /* the other side has sent all that it will */
    bool broken;     /* and takes no more */
    bool shut;
};

#define DUPLEX_NONE ((struct duplex){.fd = -1})

/* Makes the buffers, once the members above them are set. Close it in any case. */
int duplex_open(struct duplex *duplex);
void duplex_close(struct duplex *duplex);

/* Sends and receives what it can, and returns whether anything changed. */
bool duplex_move(struct duplex *duplex);

/* What to wait for once nothing changes. */
struct pollfd duplex_poll(const struct duplex *duplex);

/* Tells the other side that nothing follows, if `out` is empty. */
void duplex_shut(struct duplex *duplex);

static inline bool is_full(const struct evbuffer *buffer)
{
    return evbuffer_get_length(buffer) >= DUPLEX_FULL;
}

/* All of a buffer in one piece, until it changes. The data is null when out of memory. */
static inline struct blob contents_of(struct evbuffer *buffer)
{
    size_t size = evbuffer_get_length(buffer);

    return (struct blob){size ? (const char *)evbuffer_pullup(buffer, -1) : "", size};
}
