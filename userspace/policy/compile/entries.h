/* The hash table of a compiled policy, while it is being filled. */
#pragma once

#include "base/arena.h"
#include "lookup.h"

/* A hash table in the layout that bly_lookup() reads. */
struct entries {
    struct arena *arena;
    struct bly_entry *cells;
    uint32_t mask, seed, count;
};

/* The entry for a key; a new one has the value 0. It is valid until the next call. */
int entries_get(struct entries *entries, const __u64 key[2], uint32_t scope,
                struct bly_entry **out);
