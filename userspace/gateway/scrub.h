/* Takes secrets out of a stream, wherever its pieces happen to be cut. */
#pragma once

#include "gateway/buffer.h"

struct swap {
    struct blob from, to;
};

typedef VEC(struct swap) swaps;

/* In these a change of length would break the stream, so `to` is cut or padded to fit. */
enum scrub_framing {
    SCRUB_UNFRAMED,
    SCRUB_GRPC,
    SCRUB_WEBSOCKET,
};

struct scrubber {
    swaps swaps; /* no `from` is empty */
    enum scrub_framing framing;
    uint64_t frame_left;
};

/*
 * Moves `in` to `out`. Unless the stream has ended, it leaves in `in` a tail that could be the
 * start of a secret, but never the end of a frame, for which the client may be waiting.
 */
int scrub_stream(struct scrubber *scrubber, struct evbuffer *in, bool ended, struct evbuffer *out);

/* Replaces `*text` with a copy in `arena` if it holds anything to swap. */
int scrub_text(struct arena *arena, const swaps *list, const char **text);
