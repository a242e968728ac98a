/* Base64, with the results in an arena and followed by a NUL. */
#pragma once

#include "base/arena.h"

/* Null when out of memory. */
char *base64_encode(struct arena *arena, struct blob plain);

/* `data` is null for text that is not base64. */
struct blob base64_decode(struct arena *arena, const char *text);
