/* The escapes with which URLs, JSON and HTML spell a character. */
#pragma once

#include "base/macros.h"

/* No longer escape is recognised. */
#define ESCAPE_SIZE_MAX 31

struct escape {
    size_t size; /* in the text */
    size_t count;
    uint8_t bytes[4]; /* what it stands for: one byte, or one character in UTF-8 */
};

/*
 * Gives each reading of the escape with which `text` starts, and returns their number. There is a
 * second where one escape is written inside another, as in %252F.
 */
size_t escapes_read(struct blob text, struct escape out[2]);

/* A character in UTF-8, as the result of an escape of `size` bytes. */
struct escape escape_of(uint32_t point, size_t size);
