/* Finds what a table's patterns match on the host. */
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include "base/arena.h"
#include "policy/compile/decide.h"

struct scan_hit {
    const char *path; /* valid during the call */
    mode_t type;
    const struct path_walk *walk;
    bool unreadable; /* a folder that could hold a match, but cannot be listed */
};

/* The entries of the folder where a scan started, for the next scan that starts there. */
struct listing {
    struct arena *arena;
    const char *folder; /* null until they are complete */
    VEC(const struct dirent *) entries;
};

enum {
    SCAN_SKIP,
    SCAN_DESCEND,
};

/* Returns SCAN_SKIP, SCAN_DESCEND or an error. */
typedef int scan_visitor(void *context, const struct scan_hit *hit);

/*
 * Visits each entry below `folder` that a further pattern matches. It follows no symlink. `root`
 * is the host's folder where paths start, or empty. `listing` may be null.
 */
int scan(const struct bly_table *table, const char *root, const char *folder,
         struct listing *listing, scan_visitor *visit, void *context);
