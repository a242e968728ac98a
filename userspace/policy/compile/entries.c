#include "policy/compile/entries.h"

/* The cell that holds a key or would take it. Null if that is further than a lookup goes. */
static struct bly_entry *find(const struct entries *entries, const __u64 key[2], uint32_t scope)
{
    uint32_t hash = bly_hash(entries->seed, key[0], key[1], scope);

    for (uint32_t probe = 0; entries->cells && probe < BLY_PROBES_MAX; probe++) {
        struct bly_entry *cell = &entries->cells[(hash + probe) & entries->mask];

        if (cell->scope == 0 ||
            (cell->scope == scope && cell->key[0] == key[0] && cell->key[1] == key[1]))
            return cell;
    }
    return NULL;
}

static bool move_all(const struct entries *from, struct entries *to)
{
    for (uint32_t i = 0; from->cells && i <= from->mask; i++) {
        const struct bly_entry *old = &from->cells[i];

        if (old->scope == 0)
            continue;
        struct bly_entry *cell = find(to, old->key, old->scope);
        if (!cell)
            return false;
        *cell = *old;
    }
    return true;
}

static int grow(struct entries *entries)
{
    struct entries larger = *entries;

    do {
        if (larger.mask >= (1U << 22) - 1)
            return fail(E2BIG, "the policy's paths are too many or too long to compile");
        larger.mask = larger.cells ? larger.mask * 2 + 1 : 255;
        /* A new seed parts keys that happened to collide. */
        larger.seed++;
        NEED(larger.cells = arena_alloc(entries->arena, larger.mask + 1, sizeof(*larger.cells)));
    } while (!move_all(entries, &larger));
    *entries = larger;
    return 0;
}

int entries_get(struct entries *entries, const __u64 key[2], uint32_t scope, struct bly_entry **out)
{
    struct bly_entry *cell = find(entries, key, scope);

    while (!cell || (cell->scope == 0 && entries->count > entries->mask / 2)) {
        TRY(grow(entries));
        cell = find(entries, key, scope);
    }
    if (cell->scope == 0) {
        *cell = (struct bly_entry){.key = {key[0], key[1]}, .scope = scope};
        entries->count++;
    }
    *out = cell;
    return 0;
}
