/* A remedy may be pasted into a shell, and a sandbox may have chosen the path in it. */
#pragma once

#include "base/arena.h"

/* The text, quoted if it needs to be. Null when out of memory. */
const char *shell_word(struct arena *arena, const char *text);
