/*
 * The host's git rewrites its index even to show the status. So a review keeps the index that the
 * task started from, and its own is merged with the host's path by path.
 */
#pragma once

#include "review/review.h"

/* Once the snapshot is taken: keeps each index in it. */
int review_keep_indexes(struct review *review);

/* The index that a change started from. It returns 0 if the review does not have that. */
int review_read_kept_index(const struct review *review, const struct change *change,
                           struct blob *out, struct stat *status);

/* If the change is an index's and in conflict, tries to make it start from the host's present one.
 */
int review_merge_index(const struct review *review, struct change *change, int folder);
