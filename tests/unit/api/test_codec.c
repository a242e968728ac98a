#include "../unit.h"

#include "api/codec.h"
#include "api/grpc.h"

static void check_fields(const ProtobufCMessageDescriptor *type)
{
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        bool pointer =
            field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE;

        assert_true(pointer || field->label != PROTOBUF_C_LABEL_REPEATED);
        assert_true(pointer || field->type == PROTOBUF_C_TYPE_BYTES ||
                    field->type == PROTOBUF_C_TYPE_BOOL || field->type == PROTOBUF_C_TYPE_INT32 ||
                    field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_UINT64);
        assert_false(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            check_fields(field->descriptor);
    }
}

TEST(the_proto_has_only_fields_that_the_codec_knows)
{
    for (unsigned i = 0; i < DESCRIPTOR(agent)->n_methods; i++) {
        check_fields(DESCRIPTOR(agent)->methods[i].input);
        check_fields(DESCRIPTOR(agent)->methods[i].output);
    }
}

TEST(a_small_message_cannot_take_much_memory)
{
    static uint8_t rules[API_MESSAGE_MAX];
    SCOPED_ARENA arena = {0};
    ProtobufCMessage *message;

    for (size_t at = 0; at < sizeof(rules); at += 2)
        rules[at] = 3 << 3 | 2;
    assert_ok(message_unpack(&arena, DESCRIPTOR(policy), rules, 20000, &message));
    assert_refused(message_unpack(&arena, DESCRIPTOR(policy), rules, sizeof(rules), &message),
                   "too many fields");
}

TEST(deadlines_round_up)
{
    uint64_t milliseconds;

    assert_ok(grpc_read_timeout("1n", &milliseconds));
    assert_int_equal(milliseconds, 1);
    assert_ok(grpc_read_timeout("2M", &milliseconds));
    assert_int_equal(milliseconds, 120000);
    assert_refused(grpc_read_timeout("123456789S", &milliseconds), "malformed");
    assert_refused(grpc_read_timeout("5", &milliseconds), "malformed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_proto_has_only_fields_that_the_codec_knows),
        cmocka_unit_test(a_small_message_cannot_take_much_memory),
        cmocka_unit_test(deadlines_round_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
