/* The paths that a policy should not grant without its author knowing. */
#pragma once

#include "base/caller.h"

/* Whether a path's name, or that of a folder above it, is one under which keys are kept. */
bool path_is_credential(const char *path);

/* Adds the outermost such paths below `folder`. It follows no symlink, and skips packages. */
int credentials_find(struct arena *arena, const char *folder, strings *found);

/* Whether a folder holds so much that no rule should be made up for it. */
bool path_is_broad(const char *path, const struct caller *caller);
