#include "base/name_index.h"

#include <string.h>

#define CAPACITY_MIN 32

struct name_slot {
    struct blob name; /* null in an empty slot */
    int place;
};

/* FNV-1a, with linear probing. It starts from an address, which no author of names can know. */
static struct name_slot *slot_for(const struct name_index *index, struct blob name)
{
    uint64_t hash = (uintptr_t)index->slots;

    for (size_t i = 0; i < name.size; i++)
        hash = (hash ^ (uint8_t)name.data[i]) * 0x100000001b3;
    for (hash ^= hash >> 32;; hash++) {
        struct name_slot *slot = &index->slots[hash & (index->capacity - 1)];

        if (!slot->name.data ||
            (slot->name.size == name.size && memcmp(slot->name.data, name.data, name.size) == 0))
            return slot;
    }
}

static int grow(struct arena *arena, struct name_index *index)
{
    struct name_index larger = {.count = index->count,
                                .capacity = index->capacity * 2 ?: CAPACITY_MIN};

    NEED(larger.slots = arena_alloc(arena, larger.capacity, sizeof(*larger.slots)));
    for (size_t i = 0; i < index->capacity; i++)
        if (index->slots[i].name.data)
            *slot_for(&larger, index->slots[i].name) = index->slots[i];
    *index = larger;
    return 0;
}

int name_index_add(struct arena *arena, struct name_index *index, struct blob name)
{
    if (index->count * 2 >= index->capacity)
        TRY(grow(arena, index));
    struct name_slot *slot = slot_for(index, name);

    if (!slot->name.data)
        *slot = (struct name_slot){name, (int)index->count++};
    return slot->place;
}

int name_index_find(const struct name_index *index, struct blob name)
{
    const struct name_slot *slot = index->count ? slot_for(index, name) : NULL;

    return slot && slot->name.data ? slot->place : -1;
}

int environment_settle(struct arena *arena, strings *entries)
{
    struct name_index names = {0};
    int place;

    VEC_EACH (entry, entries) {
        TRY(place = name_index_add(arena, &names, (struct blob){*entry, strcspn(*entry, "=")}));
        entries->at[place] = *entry;
    }
    entries->count = names.count;
    return 0;
}
