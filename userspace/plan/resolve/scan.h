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

struct listing {
    const char *folder;
    VEC(const struct dirent *) entries;
};

/* The entries of the folders where scans started, for the next scans that start there. */
struct listings {
    struct arena *arena;
    VEC(struct listing) known;
};

enum {
    SCAN_SKIP,
    SCAN_DESCEND,
};

/* Returns SCAN_SKIP, SCAN_DESCEND or an error. */
typedef int scan_visitor(void *context, const struct scan_hit *hit);

/*
 * Visits each entry below `folder` that a further pattern matches. It follows no symlink. `root`
 * is the host's folder where paths start, or empty. `listings` may be null.
 */
int scan(const struct bly_table *table, const char *root, const char *folder,
         struct listings *listings, scan_visitor *visit, void *context);
