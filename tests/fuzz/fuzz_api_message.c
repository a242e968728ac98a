/* A message of the API, on to the lines that root reads. The first byte picks its type. */
#include "api/codec.h"
#include "api/grpc.h"
#include "fuzz.h"
#include "policy/flat.h"

static void check_texts(const char *text)
{
    char encoded[GRPC_TEXT_SIZE], decoded[GRPC_TEXT_SIZE];
    uint64_t milliseconds;

    grpc_read_timeout(text, &milliseconds);
    grpc_decode_text(text, decoded);
    grpc_encode_text(text, encoded);
    REQUIRE(nghttp2_check_header_value((uint8_t *)encoded, strlen(encoded)));
    grpc_decode_text(encoded, decoded);
    REQUIRE(strncmp(text, decoded, strlen(decoded)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const ProtobufCServiceDescriptor *service = DESCRIPTOR(agent);
    SCOPED_ARENA arena = {0};
    json_auto_t *json = NULL;
    json_auto_t *again = NULL;
    ProtobufCMessage *message;

    if (size == 0)
        return 0;
    check_texts(arena_strndup(&arena, (const char *)data, size));
    const ProtobufCMethodDescriptor *method = &service->methods[*data / 2 % service->n_methods];
    const ProtobufCMessageDescriptor *type = *data % 2 ? method->output : method->input;
    if (message_unpack(&arena, type, data + 1, size - 1, &message) < 0 ||
        message_to_json(message, &json) < 0)
        return 0;
    REQUIRE(message_to_json(message_from_json(&arena, type, json), &again) == 0);
    REQUIRE(json_equal(json, again));
    policy_unflatten(&(struct policy){.arena = &arena},
                     json_object_get(json_object_get(json, "policy"), "rules"));
    return 0;
}
