/* Replies in pieces, and headers with Basic credentials. No cut may let a secret through. */
#include "fuzz.h"
#include "gateway/secret.h"

#define VALUE "aab-aab-value"

static void scrub_in_pieces(const swaps *echoes, const uint8_t *data, size_t size)
{
    struct scrubber scrubber = {.swaps = *echoes, .framing = data[0] % 3};
    struct evbuffer *in = evbuffer_new(), *out = evbuffer_new();
    size_t step = data[0] / 3 + 1;

    for (size_t at = 1; at < size; at += step) {
        evbuffer_add(in, data + at, size - at < step ? size - at : step);
        REQUIRE(scrub_stream(&scrubber, in, false, out) == 0);
    }
    REQUIRE(scrub_stream(&scrubber, in, true, out) == 0 && buffer_is_empty(in));
    if (scrubber.framing == SCRUB_UNFRAMED)
        REQUIRE(evbuffer_search(out, VALUE, strlen(VALUE), NULL).pos < 0);
    else
        REQUIRE(evbuffer_get_length(out) == size - 1);
    evbuffer_free(in);
    evbuffer_free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct secret secret = {.name = "A", .placeholder = "<held>"};
    struct flow request = {.arena = &arena};
    swaps echoes = {0};

    REQUIRE(secret_set_value(&arena, &secret, VALUE) == 0);
    flow_add(&request, blob_of("Authorization"), (struct blob){(const char *)data, size});
    if (secret_inject(&secret, &request, false, &echoes) >= 0 && size > 0)
        scrub_in_pieces(&echoes, data, size);
    return 0;
}
