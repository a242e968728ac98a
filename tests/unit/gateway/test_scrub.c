#include "gateway/messages.h"

#include <sys/param.h>

#include "../unit.h"

#include "base/base64.h"
#include "gateway/secret.h"

#define BLOB(text) ((struct blob){text, sizeof(text) - 1})

struct scrubbed_stream {
    struct arena arena;
    struct scrubber scrubber;
    struct messages messages;
    struct evbuffer *in, *out;
};

static void watch(struct scrubbed_stream *stream, const char *value, const char *replacement)
{
    struct needle *needle = arena_alloc(&stream->arena, 1, sizeof(*needle));

    assert_ok(needle_make(&stream->arena, blob_of(value), needle));
    assert_ok(VEC_PUSH(&stream->arena, &stream->scrubber.echoes,
                       (struct echo){.needle = needle, .replacement = replacement}));
}

static struct scrubbed_stream stream_new(enum framing framing)
{
    return (struct scrubbed_stream){
        .scrubber = {.same_length = framing != FRAMING_NONE, .live = framing == FRAMING_NONE},
        .messages.framing = framing,
        .in = evbuffer_new(),
        .out = evbuffer_new()};
}

static void stream_free(struct scrubbed_stream *stream)
{
    buffer_free(stream->in), buffer_free(stream->out), buffer_free(stream->scrubber.held);
    arena_free(&stream->arena);
}

#define SCOPED_STREAM SCOPED(stream_free) struct scrubbed_stream

static int feed(struct scrubbed_stream *stream, const char *data, size_t size)
{
    evbuffer_add(stream->in, data, size);
    if (stream->messages.framing != FRAMING_NONE)
        return messages_scrub(&stream->messages, &stream->scrubber, stream->in, stream->out);
    return scrub_stream(&stream->scrubber, stream->in, size, false, stream->out);
}

static void assert_ends_as(struct scrubbed_stream *stream, struct blob output)
{
    assert_ok(scrub_stream(&stream->scrubber, stream->in, 0, true, stream->out));
    assert_int_equal(evbuffer_get_length(stream->out), output.size);
    assert_memory_equal(evbuffer_pullup(stream->out, -1), output.data, output.size);
}

/* Feeds `input` cut in two at every place, and then without an end expects `early` of it out. */
static void expect(enum framing framing, struct blob input, struct blob output, size_t early)
{
    for (size_t cut = 0; cut <= input.size; cut++) {
        SCOPED_STREAM stream = stream_new(framing);

        watch(&stream, "secret", "<1>");
        watch(&stream, "secrets", "<longer>");
        watch(&stream, "/ends in%", "<3>");
        assert_ok(feed(&stream, input.data, cut));
        assert_ok(feed(&stream, input.data + cut, input.size - cut));
        assert_int_equal(evbuffer_get_length(stream.out), early);
        assert_ends_as(&stream, output);
    }
}

TEST(a_secret_is_found_wherever_the_stream_is_cut)
{
    expect(FRAMING_NONE, BLOB("a sesecret, secrets!\n"), BLOB("a se<1>, <longer>!\n"), 19);
    expect(FRAMING_NONE, BLOB("secretsecret!\n"), BLOB("<longer>!\n"), 10);
    expect(FRAMING_NONE, BLOB("\"\\/ends+in%25\"\n"), BLOB("\"<3>\"\n"), 6);
}

TEST(a_line_waits_for_its_end_whatever_it_holds)
{
    expect(FRAMING_NONE, BLOB("data: x\n\n"), BLOB("data: x\n\n"), 9);
    expect(FRAMING_NONE, BLOB("a\nsecr"), BLOB("a\nsecr"), 2);
    expect(FRAMING_NONE, BLOB("a\nzzzz"), BLOB("a\nzzzz"), 2);
    expect(FRAMING_NONE, BLOB("a\nsecret"), BLOB("a\n<1>"), 2);
}

TEST(a_message_keeps_its_length_and_its_end_is_never_held)
{
    expect(FRAMING_GRPC, BLOB("\0\0\0\0\10secret s\0\0\0\0\0"),
           BLOB("\0\0\0\0\10<1>___ s\0\0\0\0\0"), 18);
    expect(FRAMING_WEBSOCKET, BLOB("\x81\7secrets\x82\3sec\x81\0\x88\10\3\xe8secret"),
           BLOB("\x81\7<longer\x82\3sec\x81\0\x88\10\3\xe8<1>___"), 26);
}

TEST(a_ping_passes_the_fragments_that_are_held)
{
    expect(FRAMING_WEBSOCKET, BLOB("\1\3sec\x89\1p\0\0\0\3ret\x80\0"), BLOB("\x89\1p\x81\6<1>___"),
           11);
}

TEST(a_message_that_could_hide_a_secret_ends_the_stream)
{
    const struct {
        enum framing framing;
        struct blob input;
    } cases[] = {
        {FRAMING_GRPC, BLOB("\1\0\0\0\1z")},           /* compressed */
        {FRAMING_GRPC, BLOB("\0\0\0\0\5secret and ")}, /* not gRPC at all */
        {FRAMING_EVENT_STREAM, BLOB("secret")},
        {FRAMING_WEBSOCKET, BLOB("\xc1\1z")},          /* compressed */
        {FRAMING_WEBSOCKET, BLOB("\x81\x81maskz")},    /* masked */
        {FRAMING_WEBSOCKET, BLOB("\1\3sec\x81\3ret")}, /* a message within another */
    };

    ARRAY_EACH (each, cases) {
        SCOPED_STREAM stream = stream_new(each->framing);

        watch(&stream, "secret", "<1>");
        assert_refused(feed(&stream, each->input.data, each->input.size), "cannot be searched");
        assert_true(buffer_is_empty(stream.out));
    }
}

TEST(base64_in_lines_too_short_to_hold_still_loses_its_end)
{
    static const char lines[] = "YSBs\nb25n\nIHNl\nY3Jl\ndCBr\nZXk=\n"; /* "a long secret key" */
    SCOPED_STREAM stream = stream_new(FRAMING_NONE);

    watch(&stream, "a long secret key", "<1>");
    for (const char *at = lines; *at; at++)
        assert_ok(feed(&stream, at, 1));
    assert_ends_as(&stream, BLOB("YSBs\nb25n\nIHNl\nY3Jl\ndCBr\n<1>=\n"));
}

static char *random_value(struct arena *arena, uint64_t *seed, size_t size)
{
    char *value = arena_alloc(arena, size + 1, 1);

    for (size_t i = 0; i < size; i++)
        value[i] = (char)('!' + pick(seed, '~' - '!' + 1));
    return value;
}

/* Each character is written as itself or by one of the escapes. */
static void spell(struct evbuffer *out, uint64_t *seed, const char *text, size_t width)
{
    for (size_t i = 0; text[i] && (text[i] != '=' || width == 0); i++) {
        unsigned byte = (unsigned char)text[i], how = width ? 9 : pick(seed, 12);

        if (width && i && i % width == 0)
            evbuffer_add_printf(out, "\r\n");
        evbuffer_add_printf(out,
                            how == 0   ? "%%%02x"
                            : how == 1 ? "\\u%04X"
                            : how == 2 ? "&#%u;"
                            : how == 3 ? "%%25%02X"
                                       : "%c",
                            byte);
    }
}

TEST(a_value_of_any_length_is_found_in_any_spelling_and_any_pieces)
{
    for (uint64_t round = 0; round < 300; round += 1 + round / 70) {
        uint64_t seed = round;
        SCOPED_STREAM stream = stream_new(FRAMING_NONE);
        SCOPED_BUFFER text = evbuffer_new();
        const char *value = random_value(&stream.arena, &seed, 8 + round);

        stream.scrubber.live = false;
        watch(&stream, value, "<1>");
        evbuffer_add_printf(text, "\1");
        spell(text, &seed, value, 0);
        evbuffer_add_printf(text, "\1");
        spell(text, &seed, base64_encode(&stream.arena, blob_of(value)), 1 + pick(&seed, 80));
        evbuffer_add_printf(text, "\1");
        const char *input = buffer_take_text(&stream.arena, text);
        for (size_t left = strlen(input), size; left > 0; left -= size, input += size) {
            size = 1 + pick(&seed, MIN(left, 40));
            assert_ok(feed(&stream, input, size));
        }
        assert_ends_as(&stream, BLOB("\1<1>\1<1>\1"));
    }
}

TEST(a_long_value_is_found_in_a_line_longer_than_the_window)
{
    SCOPED_STREAM stream = stream_new(FRAMING_NONE);
    SCOPED_BUFFER text = evbuffer_new();
    uint64_t seed = 1;
    const char *value = random_value(&stream.arena, &seed, 2000);

    watch(&stream, value, "<1>");
    for (const char *at = value; *at; at++)
        evbuffer_add_printf(text, "\\u%04x", *at);
    for (size_t i = 0; i < SCRUB_WINDOW; i++)
        evbuffer_add(text, "!", 1);
    while (!buffer_is_empty(text))
        assert_ok(scrub_stream(&stream.scrubber, text, MIN(evbuffer_get_length(text), 5000), false,
                               stream.out));
    assert_int_equal(evbuffer_get_length(stream.out), 3);
    assert_memory_equal(evbuffer_pullup(stream.out, -1), "<1>", 3);
}

TEST(the_end_of_a_long_value_is_no_match)
{
    SCOPED_STREAM stream = stream_new(FRAMING_NONE);
    uint64_t seed = 1;
    char *value = random_value(&stream.arena, &seed, 100);

    watch(&stream, value, "<1>");
    value[0] = ' ';
    assert_ok(feed(&stream, value, 100));
    assert_ends_as(&stream, blob_of(value));
}

TEST(a_client_cannot_choose_the_tail_that_is_looked_for_first)
{
    static const char *const sent[] = {"user:PH", "PH:", "PH:a-known-end", "PH:PH"};

    ARRAY_EACH (each, sent) {
        SCOPED_ARENA arena = {0};
        struct secret secret = {.name = "A", .placeholder = "PH"};
        struct flow request = {.arena = &arena};
        secret_uses uses = {&(struct secret_use){.secret = &secret}, 1, 1};
        echoes list = {0};

        assert_ok(secret_set_value(&arena, &secret, random_value(&arena, &(uint64_t){1}, 100)));
        assert_ok(
            flow_set(&request, "Authorization",
                     arena_printf(&arena, "Basic %s", base64_encode(&arena, blob_of(*each)))));
        assert_ok(secrets_inject(&uses, &request, false, &list));
        VEC_EACH (echo, &list)
            assert_int_equal(echo->needle->forms->tail.length < echo->needle->forms->whole.length,
                             each < sent + 2);
        assert_int_equal(list.count, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_found_wherever_the_stream_is_cut),
        cmocka_unit_test(a_line_waits_for_its_end_whatever_it_holds),
        cmocka_unit_test(a_message_keeps_its_length_and_its_end_is_never_held),
        cmocka_unit_test(a_ping_passes_the_fragments_that_are_held),
        cmocka_unit_test(a_message_that_could_hide_a_secret_ends_the_stream),
        cmocka_unit_test(base64_in_lines_too_short_to_hold_still_loses_its_end),
        cmocka_unit_test(a_value_of_any_length_is_found_in_any_spelling_and_any_pieces),
        cmocka_unit_test(a_long_value_is_found_in_a_line_longer_than_the_window),
        cmocka_unit_test(a_client_cannot_choose_the_tail_that_is_looked_for_first),
        cmocka_unit_test(the_end_of_a_long_value_is_no_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
