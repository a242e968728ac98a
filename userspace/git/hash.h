/* SHA-1 or SHA-256, chosen by the size of the result. */
#pragma once

#include <sha1.h>
#include <sha2.h>
#include <stdio.h>

#include "base/macros.h"

#define GIT_HASH_MAX 32
#define GIT_HEX_SIZE (2 * GIT_HASH_MAX + 1)
#define GIT_HEX "0123456789abcdef"

struct git_hash {
    size_t size;
    SHA1_CTX sha1;
    SHA2_CTX sha256;
};

static inline void git_hash_begin(struct git_hash *hash, size_t size)
{
    hash->size = size;
    SHA1Init(&hash->sha1);
    SHA256Init(&hash->sha256);
}

static inline void git_hash_add(struct git_hash *hash, const void *data, size_t size)
{
    if (hash->size == GIT_HASH_MAX)
        SHA256Update(&hash->sha256, data, size);
    else
        SHA1Update(&hash->sha1, data, size);
}

static inline void git_hash_end(struct git_hash *hash, uint8_t out[GIT_HASH_MAX])
{
    if (hash->size == GIT_HASH_MAX)
        SHA256Final(out, &hash->sha256);
    else
        SHA1Final(out, &hash->sha1);
}

static inline char *git_hash_end_hex(struct git_hash *hash, char out[GIT_HEX_SIZE])
{
    return hash->size == GIT_HASH_MAX ? SHA256End(&hash->sha256, out) : SHA1End(&hash->sha1, out);
}
