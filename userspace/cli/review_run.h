/* What `bailey run` does about its review. */
#pragma once

#include "review/review.h"

/*
 * Begins the review of a task, with the id of its sandbox. With `continued`, an id or "latest", it
 * takes up that review instead, and leaves it as it was if that fails.
 */
int review_start(struct review *review, const struct plan *plan, const char *id,
                 const char *program, const char *continued, const char **layers_path);

/* Tells the user of the changes to settings that the host runs. */
void review_name_settings(const struct review *review);
