/* Shows a review's changes, as a patch or as JSON. All that a task chose is escaped. */
#pragma once

#include <jansson.h>

#include "review/review.h"

/* Paths below `folder` are shown relative to it. */
int review_print_diff(const struct review *review, const char *folder);

/* Appends an object for each change, with its patch if `patches`. */
int review_describe_changes(const struct review *review, bool patches, json_t *list);
