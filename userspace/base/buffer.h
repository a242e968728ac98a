/* Helpers for libevent's buffers. */
#pragma once

#include <event2/buffer.h>

#include "base/arena.h"

static inline bool buffer_is_empty(const struct evbuffer *buffer)
{
    return evbuffer_get_length(buffer) == 0;
}

/* The first contiguous run of bytes. */
static inline struct blob buffer_front(struct evbuffer *buffer)
{
    struct evbuffer_iovec piece = {0};

    evbuffer_peek(buffer, -1, NULL, &piece, 1);
    if (piece.iov_len == 0 && !buffer_is_empty(buffer))
        return (struct blob){(const char *)evbuffer_pullup(buffer, -1),
                             evbuffer_get_length(buffer)};
    return (struct blob){piece.iov_base, piece.iov_len};
}

static inline void buffer_clear(struct evbuffer *buffer)
{
    evbuffer_drain(buffer, evbuffer_get_length(buffer));
}

static inline void buffer_free(struct evbuffer *buffer)
{
    if (buffer)
        evbuffer_free(buffer);
}

static inline void buffer_release(struct evbuffer **buffer)
{
    buffer_free(TAKE(*buffer));
}

#define SCOPED_BUFFER SCOPED(buffer_release) struct evbuffer *

/* Moves all of it into a string. Null when out of memory. */
static inline char *buffer_take_text(struct arena *arena, struct evbuffer *buffer)
{
    char *text = arena_alloc(arena, evbuffer_get_length(buffer) + 1, 1);

    if (text)
        evbuffer_remove(buffer, text, evbuffer_get_length(buffer));
    return text;
}
