/* Strings: comparison, spelling hints, and safe display. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

/* For strspn(). */
#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LETTERS_AND_DIGITS LOWER_CASE UPPER_CASE DIGITS

static inline bool text_is(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

/* What follows `prefix` in `text`, or null if it does not start so. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* Whether `word` is one of the words in `list`, which `separator` divides. */
bool text_has_word(const char *list, char separator, const char *word);

/* Takes the next NUL-terminated string from `rest`. Null if no whole one is left. */
const char *blob_next_string(struct blob *rest);

/* The byte at *at, or the one for which a %XX there stands. It moves *at past that. */
unsigned char percent_decode_next(struct blob text, size_t *at);

/* The size of the UTF-8 byte order mark with which `text` starts, or 0. */
size_t byte_order_mark_size(struct blob text);

/* Whether a variable's name suggests that it holds a key. */
bool name_looks_like_key(const char *name);

/* Keeps the nearest of the spellings that it is offered. */
struct spelling {
    const char *typed;
    const char *nearest;
    size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *candidate);

/* Decodes the first character and returns its length, or 0 if it is not UTF-8. */
size_t text_character(const char *text, uint32_t *point);
bool text_is_utf8(const char *text);

/* Whether a terminal, and a YAML reader, take the character for plain text. */
bool character_is_harmless(uint32_t point);

/*
 * A copy that is valid UTF-8 and cannot steer a terminal: control characters, characters that
 * reorder text, and bytes that are not UTF-8 become \xNN, and a backslash is doubled.
 * The caller frees it. Null when out of memory.
 */
char *text_escape(const char *text);

/* Writes one escaped line. */
void print_line(FILE *stream, const char *format, ...) PRINTF(2, 3);

/* One line for the user, on standard error. */
#define say(...) print_line(stderr, "bailey: " __VA_ARGS__)
