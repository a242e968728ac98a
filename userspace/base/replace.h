/* Whole files, read at once and replaced in one step. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

int file_load(struct arena *arena, int dir, const char *path, size_t limit, struct blob *out);

/* It follows no symlink at `path`, so the folder may be one that others can write. */
int file_replace(int dir, const char *path, struct blob content, mode_t mode);
