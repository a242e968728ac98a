/* These calls use the processor's own instructions, and need none of the library's slow set-up. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include "git/hash.h"

void git_hash_begin(struct git_hash *hash, size_t size)
{
    (hash->size = size) == GIT_HASH_MAX ? SHA256_Init((void *)hash->state)
                                        : SHA1_Init((void *)hash->state);
}

void git_hash_add(struct git_hash *hash, const void *data, size_t size)
{
    hash->size == GIT_HASH_MAX ? SHA256_Update((void *)hash->state, data, size)
                               : SHA1_Update((void *)hash->state, data, size);
}

void git_hash_end(struct git_hash *hash, uint8_t out[GIT_HASH_MAX])
{
    hash->size == GIT_HASH_MAX ? SHA256_Final(out, (void *)hash->state)
                               : SHA1_Final(out, (void *)hash->state);
}

_Static_assert(sizeof(SHA256_CTX) <= sizeof((struct git_hash){0}.state), "the larger state fits");
