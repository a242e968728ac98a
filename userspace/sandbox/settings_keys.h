/* People keep keys in their settings, which a sandbox must get without them. */
#pragma once

#include "base/arena.h"

/*
 * Empties each quoted value that looks like a key and follows a name that does, as in JSON, TOML
 * and YAML. `*names` lists those names, or is null. The text never grows.
 */
int settings_drop_keys(struct arena *arena, struct blob *text, const char **names);
