/* Base64, with the results in an arena and followed by a NUL. `bailey` links no OpenSSL. */
#pragma once

#include "base/arena.h"

/* Null when out of memory. */
char *base64_encode(struct arena *arena, struct blob plain);

/* The padding may be missing, and lines may be broken. Anything else is -EINVAL. */
int base64_decode(struct arena *arena, const char *text, struct blob *out);
