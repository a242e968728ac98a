/*
 * Finds a value in a text: as it is or in base64, with any of its characters escaped.
 *
 * The text may be a sandbox's guess, repeated a million times, so a search must not take longer for
 * a guess that is partly right. It is the Shift-And algorithm, which follows every partial match at
 * once as one bit each. Until the whole value is found, no branch and no address depends on them.
 */
#pragma once

#include "base/arena.h"

/* One sequence of characters to look for. */
struct form {
    size_t length, words;
    uint64_t *masks; /* for each byte, `words` with a bit for each place at which it may stand */
    bool base64;     /* white space in it is passed over */
};

struct needle {
    /* The value itself, and in base64 after 0, 1 and 2 other bytes. */
    struct form forms[4];
    size_t form_count;
};

struct span {
    size_t start, end;
};

typedef VEC(struct span) spans;

/* `value` is not empty, and holds no control character. */
int needle_make(struct arena *arena, struct blob value, struct needle *out);

/* Adds every match to `out`, in no order. They may overlap. */
int needle_find(struct arena *arena, const struct needle *needle, struct blob text, spans *out);

/* The size of the longest match that is sure to be found. */
size_t needle_reach(const struct needle *needle);

/* A byte that no match holds, unless it is a line break in base64. */
static inline bool is_separator(char byte)
{
    return ((unsigned char)byte < ' ' && byte != '\t') || byte == 0x7f;
}

/* In either alphabet. */
bool is_base64_digit(char byte);
