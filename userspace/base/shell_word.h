/* A remedy may be pasted into a shell, and a sandbox may have chosen the path in it. */
#pragma once

#include "base/arena.h"

/* The text, quoted if it needs to be. Null when out of memory. */
const char *shell_word(struct arena *arena, const char *text);

/* The same for a path in a rule. A star stands for whatever a rule or a message cannot spell. */
const char *rule_word(struct arena *arena, const char *path);
