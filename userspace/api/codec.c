#include "api/codec.h"

#include <string.h>

#define UNPACKED_BYTES_MAX (32 << 20)
#define ALLOCATION_OVERHEAD 32

struct unpacker {
    struct arena *arena;
    size_t used;
    bool starved;
};

/* Each block follows its size, which for a string is the only record of its length. */
static void *allocate(void *context, size_t size)
{
    struct unpacker *unpacker = context;
    size_t *block = NULL;

    unpacker->used += size + ALLOCATION_OVERHEAD;
    if (unpacker->used <= UNPACKED_BYTES_MAX)
        block = arena_alloc(unpacker->arena, 1, sizeof(*block) + size);
    unpacker->starved |= !block;
    if (!block)
        return NULL;
    *block = size;
    return block + 1;
}

static void keep(void *context, void *block)
{
    (void)context, (void)block;
}

struct values {
    char *at;
    size_t count;
};

/* Only strings and messages are ever repeated in this API, so such values are pointers. */
static struct values values_of(const ProtobufCMessage *message,
                               const ProtobufCFieldDescriptor *field)
{
    char *base = (char *)message;

    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return (struct values){base + field->offset, 1};
    return (struct values){*(char **)(base + field->offset),
                           *(size_t *)(base + field->quantifier_offset)};
}

static int check_strings(const ProtobufCMessage *message)
{
    for (unsigned index = 0; message && index < message->descriptor->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[index];
        struct values values = values_of(message, field);

        for (size_t i = 0; field->type == PROTOBUF_C_TYPE_MESSAGE && i < values.count; i++)
            TRY(check_strings(((ProtobufCMessage **)values.at)[i]));
        for (size_t i = 0; field->type == PROTOBUF_C_TYPE_STRING && i < values.count; i++) {
            const char *text = ((char **)values.at)[i];

            if (text && text != field->default_value &&
                ((const size_t *)text)[-1] != strlen(text) + 1)
                return fail(EBADMSG, "the field '%s' holds a NUL", field->name);
        }
    }
    return 0;
}

int message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type, const uint8_t *data,
                   size_t size, ProtobufCMessage **out)
{
    struct unpacker unpacker = {.arena = arena};
    ProtobufCAllocator allocator = {allocate, keep, &unpacker};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, data);

    if (unpacker.used > UNPACKED_BYTES_MAX)
        return fail(EMSGSIZE, "the %s has too many fields", type->short_name);
    NEED(!unpacker.starved);
    if (!message)
        return fail(EBADMSG, "the message is not a valid %s", type->short_name);
    TRY(check_strings(message));
    *out = message;
    return 0;
}

/* Leaves null for a default, unless it is in a list. */
static int value_to_json(const ProtobufCFieldDescriptor *field, const void *value, json_t **out)
{
    uint64_t wide;
    json_int_t number = 0;

    *out = NULL;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return *(void *const *)value ? message_to_json(*(void *const *)value, out) : 0;
    case PROTOBUF_C_TYPE_STRING:
        if (!**(char *const *)value && field->label != PROTOBUF_C_LABEL_REPEATED)
            return 0;
        *out = json_string(*(char *const *)value);
        return *out ? 0 : fail(EILSEQ, "the field '%s' is not UTF-8", field->name);
    case PROTOBUF_C_TYPE_BOOL:
        *out = *(const protobuf_c_boolean *)value ? json_true() : NULL;
        return 0;
    case PROTOBUF_C_TYPE_INT32:
        number = *(const int32_t *)value;
        break;
    case PROTOBUF_C_TYPE_UINT32:
        number = *(const uint32_t *)value;
        break;
    case PROTOBUF_C_TYPE_UINT64:
        wide = *(const uint64_t *)value;
        number = wide > INT64_MAX ? INT64_MAX : (json_int_t)wide;
        break;
    default:
        break;
    }
    if (number)
        NEED(*out = json_integer(number));
    return 0;
}

static int field_to_json(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                         json_t **out)
{
    struct values values = values_of(message, field);

    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return value_to_json(field, values.at, out);
    json_auto_t *list = json_array();
    for (size_t i = 0; i < values.count; i++) {
        json_t *item;

        TRY(value_to_json(field, values.at + i * sizeof(void *), &item));
        NEED(json_array_append_new(list, item) == 0);
    }
    *out = values.count ? json_incref(list) : NULL;
    return 0;
}

int message_to_json(const ProtobufCMessage *message, json_t **out)
{
    json_auto_t *object = json_object();

    NEED(object);
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[index];
        json_t *value;

        TRY(field_to_json(message, field, &value));
        NEED(!value || json_object_set_new(object, field->name, value) == 0);
    }
    *out = json_incref(object);
    return 0;
}

static int value_from_json(struct arena *arena, const ProtobufCFieldDescriptor *field,
                           const json_t *json, void *value)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        NEED(*(void **)value = message_from_json(arena, field->descriptor, json));
    else if (field->type == PROTOBUF_C_TYPE_STRING)
        *(const char **)value = json_string_value(json) ?: "";
    else if (field->type == PROTOBUF_C_TYPE_BOOL)
        *(protobuf_c_boolean *)value = json_is_true(json);
    else if (field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_UINT32)
        *(uint32_t *)value = json_integer_value(json);
    else if (field->type == PROTOBUF_C_TYPE_UINT64)
        *(uint64_t *)value = json_integer_value(json);
    return 0;
}

static int field_from_json(struct arena *arena, const ProtobufCFieldDescriptor *field,
                           const json_t *json, char *message)
{
    size_t count = json_array_size(json);

    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return value_from_json(arena, field, json, message + field->offset);
    void **items = arena_alloc(arena, count + 1, sizeof(*items));
    NEED(items);
    for (size_t i = 0; i < count; i++)
        TRY(value_from_json(arena, field, json_array_get(json, i), &items[i]));
    *(void ***)(message + field->offset) = items;
    *(size_t *)(message + field->quantifier_offset) = count;
    return 0;
}

void *message_from_json(struct arena *arena, const ProtobufCMessageDescriptor *type,
                        const json_t *json)
{
    char *message = arena_alloc(arena, 1, type->sizeof_message);

    if (!message)
        return NULL;
    protobuf_c_message_init(type, message);
    for (unsigned index = 0; index < type->n_fields; index++) {
        const json_t *value = json_object_get(json, type->fields[index].name);

        if (value && field_from_json(arena, &type->fields[index], value, message) < 0)
            return NULL;
    }
    return message;
}
