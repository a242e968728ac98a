/* A review's changes to gitdirs, which are held to the same checks as the work in a view. */
#pragma once

#include "review/review.h"

/* Before the task: puts in the layers what it is shown in place of some of git's files. */
int review_git_present(struct review *review, const struct plan *plan, int layers);

/* Once the changes are collected: leaves in each of git's files only what may reach the host. */
int review_git_filter(struct review *review, int files);

/* Sets `withheld` on each change that could make git run a program. */
int review_git_judge(struct review *review);
