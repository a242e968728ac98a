/*
 * Finds a value in a text: as it is or in base64, with any of its characters escaped.
 *
 * The text may be a sandbox's guess, repeated a million times, so a search must not take longer for
 * a guess that is partly right. It is the Shift-And algorithm, which follows every partial match at
 * once as one bit each, with no branch or address that depends on them. Its cost grows with the
 * value, so of a long one the last 47 bytes are looked for first, and the rest only there.
 */
#pragma once

#include "base/arena.h"

/* Sequences of characters to look for, each in words of its own with a bit for each place. */
struct pattern {
    size_t words;
    size_t length;            /* of the shortest sequence */
    uint64_t *firsts, *lasts; /* the places at which a sequence starts, and ends */
    uint64_t *masks;          /* for each byte, the places at which it may stand */
    bool base64;              /* white space is passed over */
};

/* The value itself, or its base64 after 0, 1 and 2 other bytes. */
struct form {
    struct pattern whole, tail;
};

struct needle {
    struct form forms[2];
    size_t form_count;
};

struct span {
    size_t start, end;
};

typedef VEC(struct span) spans;

/* `value` is not empty, and holds no control character. */
int needle_make(struct arena *arena, struct blob value, struct needle *out);

/* Makes the search use the whole value. That is slower, and is for a value with a public end. */
void needle_drop_tail(struct needle *needle);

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
