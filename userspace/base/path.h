/* Absolute paths as text. Nothing here looks at the filesystem. */
#pragma once

#include "base/arena.h"

/* The sandbox's own folder for its work. */
#define WORKSPACE "/workspace"

/*
 * First on the sandbox's PATH, where the caller's PATH names programs that cannot run inside and
 * that hide others which can. It has a dangling symlink for each. A lookup passes over that as if
 * it were not there, and changes its access time, by which the init knows.
 */
#define SHADOWED_FOLDER "/.bailey-path"

/* Whether `path` is `folder` or lies below it. */
bool path_within(const char *path, const char *folder);
bool path_within_any(const char *path, const strings *folders);

/* Orders paths so that all below a folder follow it directly. */
int path_compare(const char *left, const char *right);

/* `name` if it is absolute, else `name` below `folder`. Null when out of memory. */
char *path_join(struct arena *arena, const char *folder, const char *name);

/* The folder that holds `path`; "/" is its own. Null when out of memory. */
char *path_parent(struct arena *arena, const char *path);

/* The last name in `path`. */
const char *path_name(const char *path);

/* Moves *cursor past slashes to the next name, and returns that name's length: 0 at the end. */
size_t path_next(const char **cursor);
