/* What an MCP client sends, and the bytes of a sandbox that are sent back. */
#include "base/base64.h"
#include "fuzz.h"
#include "ipc/message.h"
#include "mcp/message.h"
#include "mcp/revision.h"

static int deliver(void *context, json_t *message)
{
    REQUIRE(!json_member(message, "method") != !json_object_get(message, "error"));
    if (json_member(message, "method") && json_object_get(message, "id")) {
        json_auto_t *answer =
            revision_refusal(message)
                ?: revision_answer(message,
                                   revision_initialize(json_object_get(message, "params")));

        REQUIRE(json_equal(json_object_get(answer, "id"), json_object_get(message, "id")));
    }
    return json_array_append(context, message);
}

static json_t *read_in_steps(const char *data, size_t size, size_t step)
{
    struct mcp_reader reader = {.deliver = deliver, .context = json_array()};

    for (size_t at = 0; at < size; at += step)
        REQUIRE(mcp_read(&reader, data + at, size - at < step ? size - at : step) == 0);
    mcp_reader_close(&reader);
    return reader.context;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct blob bytes = {(const char *)data, size}, decoded;
    json_auto_t *whole = read_in_steps(bytes.data, size, size);
    json_auto_t *pieces = read_in_steps(bytes.data, size, 7);
    json_auto_t *text = json_from_bytes(bytes);
    SCOPED_ARENA arena = {0};

    REQUIRE(json_equal(whole, pieces) && text);
    base64_decode(&arena, json_string_value(text), &decoded);
    REQUIRE(base64_decode(&arena, base64_encode(&arena, bytes), &decoded) == 0);
    REQUIRE(decoded.size == size && memcmp(decoded.data, data, size) == 0);
    return 0;
}
