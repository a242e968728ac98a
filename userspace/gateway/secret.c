#include "gateway/secret.h"

#include <string.h>

#include "base/base64.h"

/* Anything shorter turns up in base64 by chance. */
#define ENCODED_ECHO_MIN 10

/* In base64 a value has three forms, by how many bytes come before it. */
static int add_encoded_echoes(struct arena *arena, struct secret *secret)
{
    size_t size = strlen(secret->value);

    for (size_t before = 0; before < 3; before++) {
        const char *shifted = arena_printf(arena, "%.*s%s", (int)before, "::", secret->value);
        NEED(shifted);
        const char *encoded = base64_encode(arena, blob_of(shifted));
        NEED(encoded);
        size_t first = (before * 4 + 2) / 3, last = (before + size) * 4 / 3;

        if (last >= first + ENCODED_ECHO_MIN)
            TRY(VEC_PUSH(
                arena, &secret->echoes,
                (struct swap){{encoded + first, last - first}, blob_of(secret->placeholder)}));
    }
    return 0;
}

int secret_set_value(struct arena *arena, struct secret *secret, const char *value)
{
    const char *header = secret->header ? secret->header : "Authorization: Bearer {}";
    size_t name_length = strcspn(header, ":");

    if (!*value || strpbrk(value, "\r\n") || !header[name_length])
        return fail(EINVAL, "secret %s cannot go in a header", secret->name);
    NEED(secret->value = arena_strdup(arena, value));
    NEED(secret->field.name = arena_strndup(arena, header, name_length));
    secret->field.value = header + name_length + 1 + strspn(header + name_length + 1, " ");
    struct swap fill = {blob_of("{}"), blob_of(secret->value)};
    TRY(scrub_text(arena, &(swaps){&fill, 1, 1}, &secret->field.value));
    TRY(VEC_PUSH(arena, &secret->echoes,
                 (struct swap){blob_of(secret->value), blob_of(secret->placeholder)}));
    return add_encoded_echoes(arena, secret);
}

static int swap_in_basic(struct arena *arena, const swaps *inward, const char **value,
                         swaps *echoes)
{
    if (strncasecmp(*value, "Basic ", 6) != 0)
        return 0;
    const char *sent = *value + 6 + strspn(*value + 6, " ");
    struct blob plain;
    int result = base64_decode(arena, sent, &plain);
    if (result < 0)
        return result == -EINVAL ? 0 : result;
    const char *swapped = plain.data;
    TRY(scrub_text(arena, inward, &swapped));
    if (swapped == plain.data)
        return 0;
    const char *encoded = base64_encode(arena, blob_of(swapped));
    NEED(encoded);
    NEED(*value = arena_printf(arena, "Basic %s", encoded));
    return VEC_PUSH(arena, echoes, (struct swap){blob_of(encoded), blob_of(sent)});
}

int secret_inject(const struct secret *secret, struct flow *request, bool always, swaps *echoes)
{
    struct swap swap = {blob_of(secret->placeholder), blob_of(secret->value)};
    const swaps inward = {&swap, 1, 1};
    bool used = false, used_in_header = false;

    VEC_EACH (echo, &secret->echoes)
        TRY(VEC_PUSH(request->arena, echoes, *echo));
    VEC_EACH (field, &request->fields) {
        const char *before = field->value;

        TRY(scrub_text(request->arena, &inward, &field->value));
        if (field->value == before)
            TRY(swap_in_basic(request->arena, &inward, &field->value, echoes));
        if (field->value == before)
            continue;
        used = true;
        used_in_header |= strcasecmp(field->name, secret->field.name) == 0;
        /* A long value in many places would multiply the size of the head. */
        request->head_size += strlen(field->value);
        if (request->head_size > (size_t)4 * GATEWAY_HEAD_MAX)
            return fail(E2BIG, "the headers are too large with their secrets in them");
    }
    if (secret->header ? used_in_header : used || !always)
        return used;
    TRY(flow_set(request, secret->field.name, secret->field.value));
    return 1;
}
