/* Requests and responses. Whatever is accepted must read the same once it is written again. */
#include "fuzz.h"
#include "gateway/http1.h"

static bool pass(struct arena *arena, llhttp_type_t type, struct evbuffer *in, struct flow *flow)
{
    struct http1_reader reader = {0};

    *flow = (struct flow){.arena = arena, .length = LENGTH_UNKNOWN, .body = evbuffer_new()};
    bool whole = http1_begin(&reader, flow, type) == 0 && http1_read(&reader, in, true) == 0 &&
                 flow->ended && flow->head_size < GATEWAY_HEAD_MAX / 2 &&
                 flow->fields.count < GATEWAY_FIELDS_MAX / 2;
    http1_free(&reader);
    return whole;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (llhttp_type_t type = HTTP_REQUEST; type <= HTTP_RESPONSE; type++) {
        struct evbuffer *in = evbuffer_new(), *out = evbuffer_new();
        struct flow first, second = {0};
        SCOPED_ARENA arena = {0};

        evbuffer_add(in, data, size);
        if (pass(&arena, type, in, &first) && (!first.target || *first.target == '/')) {
            size_t body_size = evbuffer_get_length(first.body);

            first.authority = "a.test";
            first.reason = NULL;
            REQUIRE(http1_write(&(struct http1_writer){0}, &first, out) == 0);
            if (pass(&arena, type, out, &second))
                REQUIRE(buffer_is_empty(out) && second.fields.count == first.fields.count &&
                        evbuffer_get_length(second.body) == body_size);
        }
        buffer_free(first.body);
        buffer_free(second.body);
        evbuffer_free(in);
        evbuffer_free(out);
    }
    return 0;
}
