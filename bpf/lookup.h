/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Reading a table: the one place where the kernel and user space differ. */
#pragma once

#include "tables.h"

#ifdef __bpf__

#include "maps.h"

/*
 * The verifier checks a global function once, whoever calls it, which keeps the programs small.
 * In return such a function takes only scalars and pointers that it tests for null.
 */
#define BLY_FUNCTION __attribute__((noinline))

struct bly_table {
    struct bly_layout layout;
};

BLY_INLINE const union bly_page *bly_page(const struct bly_table *table, __u32 index)
{
    __u32 slot = table->layout.slot;
    void *pages = bpf_map_lookup_elem(&tables, &slot);

    return pages ? bpf_map_lookup_elem(pages, &index) : 0;
}

#else

#define BLY_FUNCTION static inline

struct bly_table {
    struct bly_layout layout;
    const union bly_page *pages;
    __u32 page_count;
};

BLY_INLINE const union bly_page *bly_page(const struct bly_table *table, __u32 index)
{
    return index < table->page_count ? &table->pages[index] : 0;
}

#endif

BLY_INLINE const union bly_cell *bly_cell(const struct bly_table *table, __u32 index)
{
    const union bly_page *page = bly_page(table, index / BLY_CELLS_PER_PAGE);

    return page ? &page->cell[index % BLY_CELLS_PER_PAGE] : 0;
}

/* No entry has this value. It says that the table is malformed, which callers treat as deny. */
#define BLY_BROKEN 0xffffffffU

/* The value stored under a key, 0 if there is none, or BLY_BROKEN. */
BLY_FUNCTION __u32 bly_lookup(const struct bly_table *table, __u64 low, __u64 high, __u32 scope)
{
    if (!table)
        return BLY_BROKEN;
    __u32 hash = bly_hash(table->layout.hash_seed, low, high, scope);
    for (__u32 probe = 0; probe < BLY_PROBES_MAX; probe++) {
        const union bly_cell *cell = bly_cell(table, (hash + probe) & table->layout.hash_mask);

        if (!cell)
            return BLY_BROKEN;
        if (cell->entry.scope == 0)
            break;
        if (cell->entry.scope == scope && cell->entry.key[0] == low && cell->entry.key[1] == high)
            return cell->entry.value;
    }
    return 0;
}
