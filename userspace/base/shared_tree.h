/*
 * Puts entries into a tree that a sandbox has written, and may be writing. No symlink is followed,
 * and whatever is in the way is renamed, as to NAME.~1~. Paths start at `top`.
 */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

/* Leaves a folder, a file or, with `target`, a symlink there. A file that is made is empty. */
int shared_tree_make(int top, const char *path, mode_t type, const char *target);

/* Replaces the file in one step. */
int shared_tree_write(int top, const char *path, struct blob content);

/* Removes a file or a symlink, if there is one. */
int shared_tree_remove(int top, const char *path);

/* Reads a regular file of at most `limit` bytes. */
int shared_tree_read(struct arena *arena, int top, const char *path, size_t limit,
                     struct blob *out);
