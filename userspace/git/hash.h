/*
 * SHA-1 or SHA-256, chosen by the size of the result. hash.c has them from libmd. bailey-git, which
 * hashes whole indexes while a sandbox waits, links guard/hash_openssl.c in its place.
 */
#pragma once

#include "base/macros.h"

#define GIT_HASH_MAX 32
#define GIT_HEX_SIZE (2 * GIT_HASH_MAX + 1)
#define GIT_HEX "0123456789abcdef"

struct git_hash {
    size_t size;
    uint64_t state[26];
};

void git_hash_begin(struct git_hash *hash, size_t size);
void git_hash_add(struct git_hash *hash, const void *data, size_t size);
void git_hash_end(struct git_hash *hash, uint8_t out[GIT_HASH_MAX]);

static inline char *git_hash_end_hex(struct git_hash *hash, char out[GIT_HEX_SIZE])
{
    uint8_t bytes[GIT_HASH_MAX] = {0};

    git_hash_end(hash, bytes);
    for (size_t i = 0; i < 2 * hash->size; i++)
        out[i] = GIT_HEX[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    out[2 * hash->size] = '\0';
    return out;
}

static inline char *git_digest(struct blob content, char out[GIT_HEX_SIZE])
{
    struct git_hash hash;

    git_hash_begin(&hash, GIT_HASH_MAX);
    git_hash_add(&hash, content.data, content.size);
    return git_hash_end_hex(&hash, out);
}
