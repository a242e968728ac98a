/* What a path pattern means, written as plainly as possible, to hold the automaton to. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Whether `pattern` matches `path` or a folder above it. Neither starts with a slash. */
static inline bool reference_covers(const char *pattern, const char *path, bool starts_name)
{
    size_t stars = strspn(pattern, "*");

    if (!*pattern)
        return !*path || *path == '/';
    if (stars == 0)
        return *pattern == *path && reference_covers(pattern + 1, path + 1, *pattern == '/');
    if (stars > 1 && starts_name && pattern[stars] == '/') {
        const char *slash = strchr(path, '/');

        return reference_covers(pattern + stars + 1, path, true) ||
               (slash && reference_covers(pattern, slash + 1, true));
    }
    for (;; path++) {
        if (reference_covers(pattern + stars, path, false))
            return true;
        if (!*path || (stars == 1 && *path == '/'))
            return false;
    }
}
