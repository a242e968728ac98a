/* Git's index, in versions 2 to 4. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

#define GIT_SKIP_WORKTREE 0x40000000U

struct git_entry {
    const char *name;
    const char *data; /* what stat() said of the file, then the object's name */
    uint32_t flags;   /* without the name's length; the extended ones are the upper half */
};

struct git_index {
    size_t hash_size;
    VEC(struct git_entry) entries;
    VEC(struct blob) extensions; /* those that a rewritten index keeps, each with its header */
    uint32_t racy_from;          /* 0, or the second from which entries are written as stale */
    bool split;                  /* most entries are in a shared index, and names may be empty */
    bool has_offsets;            /* git may read the entries from other places than we did */
};

/*
 * Git checks a path when it adds one, and trusts the index after that. So this refuses any path
 * that a checkout would write outside the work tree, or in a gitdir. Null data is an empty index.
 */
int git_index_parse(struct arena *arena, struct blob bytes, size_t hash_size,
                    struct git_index *out);

/* The same without those checks, for the host's own. */
int git_index_read(struct arena *arena, struct blob bytes, size_t hash_size, struct git_index *out);

bool git_path_is_safe(const char *path);

/* With `owner` other than 0, files of root's are given as that user's and group's. */
void git_index_print(FILE *stream, const struct git_index *index, uint32_t owner);
int git_index_write(struct arena *arena, const struct git_index *index, uint32_t owner,
                    struct blob *out);

/* Sets the skip-worktree flag at and below each of the names, and returns on how many entries. */
size_t git_index_skip(struct git_index *index, const strings *names);

/*
 * Gives `host` with the task's changes to `base`, path by path, and lists those paths. Under the
 * names in `skipped`, the skip-worktree flag is not the task's. None of the three may be split.
 */
int git_index_merge(struct arena *arena, const struct git_index *base, const struct git_index *host,
                    const struct git_index *task, const strings *skipped, struct git_index *out,
                    strings *changed);

/* Whether `index` has a gitlink at a path where `other` has none. */
bool git_index_adds_gitlink(const struct git_index *index, const struct git_index *other);
