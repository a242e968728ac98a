/* The mark above which the gateway stops reading into a buffer. */
#pragma once

#include "base/buffer.h"
#include "gateway/gateway.h"

static inline bool buffer_is_full(const struct evbuffer *buffer)
{
    return evbuffer_get_length(buffer) >= GATEWAY_BUFFER_FULL;
}
