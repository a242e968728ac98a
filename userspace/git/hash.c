#include "git/hash.h"

#include <sha1.h>
#include <sha2.h>

void git_hash_begin(struct git_hash *hash, size_t size)
{
    hash->size = size;
    size == GIT_HASH_MAX ? SHA256Init((void *)hash->state) : SHA1Init((void *)hash->state);
}

void git_hash_add(struct git_hash *hash, const void *data, size_t size)
{
    void *state = hash->state;

    hash->size == GIT_HASH_MAX ? SHA256Update(state, data, size) : SHA1Update(state, data, size);
}

void git_hash_end(struct git_hash *hash, uint8_t out[GIT_HASH_MAX])
{
    void *state = hash->state;

    hash->size == GIT_HASH_MAX ? SHA256Final(out, state) : SHA1Final(out, state);
}

_Static_assert(sizeof(SHA2_CTX) <= sizeof((struct git_hash){0}.state), "the larger state fits");
