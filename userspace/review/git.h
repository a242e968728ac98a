/* A review's changes to gitdirs, which are held to the same checks as the work in a view. */
#pragma once

#include "review/layers.h"

/* Before the task: puts in the layers what it is shown in place of some of git's files. */
int review_git_present(struct layers *layers, const struct plan *plan);

/* Once the changes are collected: leaves in each of git's files only what may reach the host. */
int review_git_filter(struct review *review);

/* The folders above the latest path that was asked about. Changes are sorted, so most are shared.
 */
struct gitdir_finder {
    const struct review *review;
    const char *known;  /* no folder at or above this, below `gitdir`, is a gitdir */
    const char *gitdir; /* or null */
};

/* The outermost gitdir that a change is in, or that it leads to as a gitfile; or null. */
int review_git_needed(struct gitdir_finder *finder, const struct change *change, const char **out);

/* The bytes in the name of an object, once the changes have landed. */
int review_git_hash_size(const struct review *review, const char *gitdir, size_t *out);

/* Sets `withheld` on each change that could make git run a program. */
int review_git_judge(struct review *review);
