/* Only git knows how its includes and conditions combine, so it is asked. It runs nothing here. */
#pragma once

#include "base/arena.h"
#include "base/caller.h"

struct git_setting {
    const char *file; /* where it was set, or null */
    const char *key, *value;
};

typedef VEC(struct git_setting) git_settings;

/*
 * The settings of the repository `where`, or with `file` those in that file alone. If git is
 * missing, hangs or refuses them, `trouble` says so, and is otherwise null.
 */
int git_settings_read(struct arena *arena, const struct caller *caller, const char *where,
                      const char *file, git_settings *out, const char **trouble);

/* Reads the output of `git config -lz --show-origin`, which a NUL follows, and writes into it. */
int git_settings_parse(struct arena *arena, char *text, size_t size, git_settings *out);
