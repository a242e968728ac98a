#include "base/base64.h"

#include <stdint.h>

#include "base/text.h"

static const char alphabet[] = UPPER_CASE LOWER_CASE DIGITS "+/";

char *base64_encode(struct arena *arena, struct blob plain)
{
    char *text = arena_alloc(arena, plain.size / 3 + 2, 4), *end = text;

    for (size_t at = 0; text && at < plain.size; at += 3) {
        uint32_t group = 0;

        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < plain.size ? (uint8_t)plain.data[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            *end++ = (char)(at + i <= plain.size ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    return text;
}

int base64_decode(struct arena *arena, const char *text, struct blob *out)
{
    char *bytes = arena_alloc(arena, strlen(text) + 1, 1);
    uint32_t group = 0, bits = 0;
    size_t size = 0;

    NEED(bytes);
    for (; *text && *text != '='; text++) {
        const char *digit = strchr(alphabet, *text);

        if (*text == '\n' || *text == '\r')
            continue;
        if (!digit)
            break;
        group = (group & 0xff) << 6 | (uint32_t)(digit - alphabet);
        if ((bits += 6) >= 8)
            bytes[size++] = (char)(group >> (bits -= 8));
    }
    if (text[strspn(text, "=\r\n")] || bits == 6)
        return fail(EINVAL, "the content is not base64");
    *out = (struct blob){bytes, size};
    return 0;
}
