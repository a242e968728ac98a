/* A review's changes to the settings that the host runs. */
#pragma once

#include "git/job.h"
#include "review/review.h"

/* Before the task: notes what its policy says of them, and what their symlinks lead to. */
int review_note_settings(struct review *review, const struct plan *plan);

/* Sets `is_setting` on each such change, and `withheld` where the policy protects it. */
int review_judge_settings(struct review *review);

/* Has the sweep after an apply do the same, for what only the changes together make a setting. */
int review_sweep_settings(const struct review *review, struct git_job *job);
