/* Where a path leads on the host, and by which symlinks. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

struct link {
    const char *path, *target;
};

struct location {
    const char *path;    /* absolute, with no symlink, "." or ".." */
    mode_t type;         /* S_IFMT bits, or 0 if nothing is known to be there */
    const char *blocked; /* a folder on the way that may not be searched, or null */
    VEC(struct link) links;
};

/* Limits which of the host's symlinks count. */
struct link_filter {
    bool (*follows)(const void *context, const char *path);
    const void *context;
};

/* `path` is absolute, and need not exist. `filter` may be null. */
int locate(struct arena *arena, const char *path, const struct link_filter *filter,
           struct location *out);

/* Folders that were seen lately. The paths of a policy share most of theirs. */
struct folder_memo {
    struct blob *seen;
    size_t mask;
};

int folder_memo_init(struct arena *arena, size_t paths, struct folder_memo *out);

/* As locate(), but it does not look again at a folder that `memo` has. */
int locate_with_memo(struct arena *arena, const char *path, const struct folder_memo *memo,
                     struct location *out);

/* The same in the tree whose root is the host's folder `root`. Paths are as seen from inside. */
int locate_below(struct arena *arena, const char *root, const char *path, struct location *out);

/* The type of what `folder/name` leads to, or 0. */
mode_t type_at(const char *folder, const char *name);
