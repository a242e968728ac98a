#include "gateway/base64.h"

#include <openssl/evp.h>
#include <string.h>

char *base64_encode(struct arena *arena, struct blob plain)
{
    char *text = arena_alloc(arena, plain.size / 3 + 2, 4);

    if (text)
        EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)plain.data, (int)plain.size);
    return text;
}

struct blob base64_decode(struct arena *arena, const char *text)
{
    size_t length = strlen(text), digits = strcspn(text, "= \t");
    char *plain = arena_alloc(arena, length + 1, 1);

    if (!plain || length - digits > 2 || digits + strspn(text + digits, "=") != length ||
        EVP_DecodeBlock((uint8_t *)plain, (const uint8_t *)text, (int)length) < 0)
        return (struct blob){0};
    plain[digits * 3 / 4] = '\0';
    return (struct blob){plain, digits * 3 / 4};
}
