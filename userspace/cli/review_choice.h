/* Finds the review that a user means, and reads it. */
#pragma once

#include "review/review.h"

/* What is known of a review without its changes. */
struct summary {
    const char *id, *state, *error;
    struct review review;
    size_t count, nearness;
};

typedef VEC(struct summary) summaries;

/*
 * Oldest first, and with `whole` their counts too. One that cannot be read is listed with the
 * reason, so that it can be discarded.
 */
int reviews_summarise(struct arena *arena, const struct caller *caller, bool whole, summaries *out);

/* The one whose id starts so, or with null the folder's. It is -ENOENT if there is none. */
int reviews_choose(const summaries *all, const char *start, const char *folder, const char **id);

/* It waits for another verb, but not for a task. */
int review_open_locked(struct review *review, const struct caller *caller, const char *id);

/* Reads and judges one that is open. */
int review_load(struct review *review, bool locked);
