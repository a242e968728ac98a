/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Reading a table: the one place where the kernel and user space differ. */
#pragma once

#include "tables.h"

struct bly_table {
    struct bly_layout layout;
#ifndef __bpf__ /* the kernel keeps the pages in a map */
    const union bly_page *pages;
    __u32 page_count;
#endif
};

#ifdef __bpf__

#include "maps.h"

/*
 * The verifier checks a global function once, whoever calls it, which keeps the programs small.
 * In return such a function takes only scalars and pointers that it tests for null, and the
 * verifier knows nothing of its result. It is weak so that clang assumes nothing either.
 */
#define BLY_FUNCTION __attribute__((noinline, weak))

/* What pages are read from, or null. Finding it costs as much as reading a page. */
typedef void *bly_book;

BLY_INLINE bly_book bly_open(const struct bly_table *table)
{
    __u32 slot = table->layout.slot;

    return bpf_map_lookup_elem(&tables, &slot);
}

BLY_INLINE const union bly_page *bly_page(bly_book book, __u32 index)
{
    return book ? bpf_map_lookup_elem(book, &index) : 0;
}

#else

#define BLY_FUNCTION static inline

typedef const struct bly_table *bly_book;

BLY_INLINE bly_book bly_open(const struct bly_table *table)
{
    return table;
}

BLY_INLINE const union bly_page *bly_page(bly_book book, __u32 index)
{
    return index < book->page_count ? &book->pages[index] : 0;
}

#endif

BLY_INLINE const union bly_cell *bly_cell_in(bly_book book, __u32 index)
{
    const union bly_page *page = bly_page(book, index / BLY_CELLS_PER_PAGE);

    return page ? &page->cell[index % BLY_CELLS_PER_PAGE] : 0;
}

BLY_INLINE const union bly_cell *bly_cell(const struct bly_table *table, __u32 index)
{
    return bly_cell_in(bly_open(table), index);
}

/* No entry has this value. It says that the table is malformed, which callers treat as deny. */
#define BLY_BROKEN 0xffffffffU

/* The value stored under a key, 0 if there is none, or BLY_BROKEN. */
BLY_INLINE __u32 bly_find(const struct bly_table *table, __u64 low, __u64 high, __u32 scope)
{
    bly_book book = bly_open(table);
    __u32 hash = bly_hash(table->layout.hash_seed, low, high, scope);

    for (__u32 probe = 0; probe < BLY_PROBES_MAX; probe++) {
        const union bly_cell *cell = bly_cell_in(book, (hash + probe) & table->layout.hash_mask);

        if (!cell)
            return BLY_BROKEN;
        if (cell->entry.scope == 0)
            break;
        if (cell->entry.scope == scope && cell->entry.key[0] == low && cell->entry.key[1] == high)
            return cell->entry.value;
    }
    return 0;
}

BLY_FUNCTION __u32 bly_lookup(const struct bly_table *table, __u64 low, __u64 high, __u32 scope)
{
    return table ? bly_find(table, low, high, scope) : BLY_BROKEN;
}
