/* Hostile bytes are read through this. Past the end it gives nothing, and stays failed. */
#pragma once

#include "base/macros.h"

struct cursor {
    const uint8_t *at;
    size_t left;
    bool failed;
};

static inline struct cursor cursor_take(struct cursor *cursor, size_t size)
{
    struct cursor part = {.at = cursor->at, .left = size};

    if (cursor->failed || size > cursor->left) {
        *cursor = (struct cursor){.at = cursor->at, .failed = true};
        return *cursor;
    }
    cursor->at += size;
    cursor->left -= size;
    return part;
}

/* A big-endian number of `width` bytes. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t width)
{
    struct cursor bytes = cursor_take(cursor, width);
    uint64_t number = 0;

    for (size_t i = 0; i < bytes.left; i++)
        number = number << 8 | bytes.at[i];
    return number;
}

/* A block that starts with its length, in `width` bytes. */
static inline struct cursor cursor_block(struct cursor *cursor, size_t width)
{
    return cursor_take(cursor, cursor_number(cursor, width));
}
