#include "gateway/scrub.h"

#include "../unit.h"

#define BLOB(text) ((struct blob){text, sizeof(text) - 1})

static struct swap list[] = {{{"secret", 6}, {"<1>", 3}}, {{"secrets", 7}, {"<longer>", 8}}};

/* Feeds `input` cut in two at every place, and then without an end expects `early` of it out. */
static void expect(enum scrub_framing framing, struct blob input, struct blob output, size_t early)
{
    for (size_t cut = 0; cut <= input.size; cut++) {
        struct scrubber scrubber = {{list, COUNT(list), COUNT(list)}, framing, 0};
        struct evbuffer *in = evbuffer_new(), *out = evbuffer_new();

        evbuffer_add(in, input.data, cut);
        assert_int_equal(scrub_stream(&scrubber, in, false, out), 0);
        evbuffer_add(in, input.data + cut, input.size - cut);
        assert_int_equal(scrub_stream(&scrubber, in, false, out), 0);
        assert_int_equal(evbuffer_get_length(out), early);
        assert_int_equal(scrub_stream(&scrubber, in, true, out), 0);
        assert_int_equal(evbuffer_get_length(out), output.size);
        assert_memory_equal(evbuffer_pullup(out, -1), output.data, output.size);
        evbuffer_free(in);
        evbuffer_free(out);
    }
}

TEST(a_secret_is_found_wherever_the_stream_is_cut)
{
    expect(SCRUB_UNFRAMED, BLOB("a sesecret, secrets!"), BLOB("a se<1>, <longer>!"), 18);
}

TEST(only_what_could_start_a_secret_is_held_back)
{
    expect(SCRUB_UNFRAMED, BLOB("data: x\n\n"), BLOB("data: x\n\n"), 9);
    expect(SCRUB_UNFRAMED, BLOB("a secr"), BLOB("a secr"), 2);
    expect(SCRUB_UNFRAMED, BLOB("a secret"), BLOB("a <1>"), 2);
}

TEST(a_frame_keeps_its_length_and_its_end_is_never_held)
{
    expect(SCRUB_GRPC, BLOB("\0\0\0\0\10secret s\0\0\0\0\0"), BLOB("\0\0\0\0\10<1>___ s\0\0\0\0\0"),
           18);
    expect(SCRUB_WEBSOCKET, BLOB("\x81\7secrets\x82\x7e\0\3sec"),
           BLOB("\x81\7<longer\x82\x7e\0\3sec"), 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_found_wherever_the_stream_is_cut),
        cmocka_unit_test(only_what_could_start_a_secret_is_held_back),
        cmocka_unit_test(a_frame_keeps_its_length_and_its_end_is_never_held),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
