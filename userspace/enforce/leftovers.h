/* Tidies a user's folders after a sandbox. It could write there, so no symlink is followed. */
#pragma once

#include <sys/types.h>

/* Removes `name` and all below it, whatever their modes. One that is gone is fine. */
int leftover_remove_tree(int folder, const char *name);

/* Renames whatever is at `path`, so that git does not act on it, and says so. */
int leftover_set_aside(const char *path, const char *id);

/* Gives to root all that `owner` has at or below `path`. What lies too deep is shut away. */
int leftover_reown(const char *path, uid_t owner);
