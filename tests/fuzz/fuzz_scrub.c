/*
 * Replies in pieces. No cut may let a secret through, and until one is whole, two gateways with
 * different secrets must pass on the same bytes at the same moments.
 */
#include <sys/param.h>

#include "fuzz.h"
#include "gateway/messages.h"
#include "gateway/secret.h"

#define VALUE "aab-aab/value"
#define OTHER                                                                                      \
    "%5c\\u00e9 \xc3\xa9&amp;0123456789012345678901234567890123456789012345678901234567890"

struct scrubbed {
    struct scrubber scrubber;
    struct messages messages;
    struct evbuffer *in, *out;
};

static struct scrubbed side_new(struct arena *arena, const char *value, uint8_t mode)
{
    struct secret secret = {.name = "A", .placeholder = "<held>"};

    REQUIRE(secret_set_value(arena, &secret, value) == 0);
    return (struct scrubbed){{.echoes = secret.echoes, .same_length = mode % 4, .live = mode & 4},
                             {.framing = mode % 4},
                             evbuffer_new(),
                             evbuffer_new()};
}

static void side_free(struct scrubbed *side)
{
    buffer_free(side->in), buffer_free(side->out), buffer_free(side->scrubber.held);
}

static int feed(struct scrubbed *side, const uint8_t *data, size_t size, bool last)
{
    evbuffer_add(side->in, data, size);
    if (side->messages.framing != FRAMING_NONE)
        return messages_scrub(&side->messages, &side->scrubber, side->in, side->out);
    REQUIRE(scrub_stream(&side->scrubber, side->in, size, last, side->out) == 0);
    return 0;
}

static bool has_caught(const struct scrubbed *side)
{
    VEC_EACH (echo, &side->scrubber.echoes)
        if (echo->caught)
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    SCOPED_ARENA arena = {0};
    SCOPED(side_free) struct scrubbed one = side_new(&arena, VALUE, data[0]);
    SCOPED(side_free) struct scrubbed other = side_new(&arena, OTHER, data[0]);
    int result = 0;

    for (size_t at = 1, step; at < size && result == 0; at += step) {
        step = MIN(size - at, (size_t)data[0] / 8 + 1);
        result = feed(&one, data + at, step, at + step == size);
        REQUIRE(feed(&other, data + at, step, at + step == size) == result);
        REQUIRE(has_caught(&one) || has_caught(&other) ||
                evbuffer_get_length(one.out) == evbuffer_get_length(other.out));
    }
    if (one.messages.framing == FRAMING_NONE)
        REQUIRE(evbuffer_search(one.out, VALUE, strlen(VALUE), NULL).pos < 0);
    if (one.messages.framing == FRAMING_NONE && !has_caught(&one) && size > 1)
        REQUIRE(evbuffer_get_length(one.out) == size - 1 &&
                memcmp(evbuffer_pullup(one.out, -1), data + 1, size - 1) == 0);
    return 0;
}
