/*
 * Scrubs a stream that is divided into messages. A client may be waiting for the end of one, so
 * that is never held back. Each keeps its length, since lengths within it are not ours to correct.
 */
#pragma once

#include "gateway/scrub.h"

enum framing {
    FRAMING_NONE,
    FRAMING_GRPC,         /* also gRPC-Web and Connect */
    FRAMING_EVENT_STREAM, /* Amazon's */
    FRAMING_WEBSOCKET,
};

struct messages {
    enum framing framing;
    uint64_t left; /* of the present message, or for a WebSocket of its frame */

    /* Only for a WebSocket. */
    bool in_message;
    bool final;      /* the present frame is the message's last */
    bool fragmented; /* so its frames are written afresh */
    uint8_t opcode;  /* of the next frame that is written */
};

/* Moves `in` to `out`, but for a header that is not all there. What it cannot read is -EBADMSG. */
int messages_scrub(struct messages *messages, struct scrubber *scrubber, struct evbuffer *in,
                   struct evbuffer *out);
