/* Asks a table about a path in user space, through the matcher that the kernel runs. */
#pragma once

#include "base/macros.h"
#include "match_path.h"

/* A path that is being read from the root down. It may be copied to branch out. */
struct path_walk {
    struct bly_match match;
    const struct bly_sieve *sieve; /* or null */
    unsigned depth;
};

struct path_walk walk_begin(const struct bly_table *table);
void walk_name(struct path_walk *walk, const char *name, size_t length);
struct path_walk walk_path(const struct bly_table *table, const char *path);

/* What holds at the path read so far, ready for bly_decide(). */
struct bly_match walk_result(const struct path_walk *walk);

struct bly_verdict decide_path(const struct bly_table *table, const char *path,
                               enum bly_effect wanted);
