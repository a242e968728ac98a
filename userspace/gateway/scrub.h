/*
 * Takes secrets out of a stream, wherever its pieces happen to be cut.
 *
 * A sandbox can have a host send its own guess back, and sees how much of that arrives. So what is
 * held back is decided from the stream alone, and never from how much it looks like a secret.
 */
#pragma once

#include "gateway/buffer.h"
#include "gateway/needle.h"

/* The most that is held back: the longest secret, with each byte spelt in eight. */
#define SCRUB_WINDOW ((size_t)128 * 1024)

/* A text that would give a secret away, and what takes its place. */
struct echo {
    struct needle *needle;
    const char *replacement;
    const char *secret; /* its name */
    bool caught, reported;
};

typedef VEC(struct echo) echoes;

struct scrubber {
    echoes echoes;
    bool same_length; /* a change of length would break the stream, so a replacement is fitted */
    bool live;        /* the client may be waiting for each line */

    struct evbuffer *held;
    size_t sent; /* bytes at the start of `held` that have gone on, and are kept as context */
};

/*
 * Takes `size` bytes of `in`, and adds to `out` all that is settled: with `ends`, which means that
 * no secret goes on past them, everything; and otherwise the lines that are complete.
 */
int scrub_stream(struct scrubber *scrubber, struct evbuffer *in, size_t size, bool ends,
                 struct evbuffer *out);

/* For a text that stands alone, beside the stream. */
int scrub_blob(const struct scrubber *scrubber, struct blob text, struct evbuffer *out);

/* Replaces `*text` with a copy in `arena` if it holds a secret. */
int scrub_text(struct arena *arena, const echoes *list, const char **text);
