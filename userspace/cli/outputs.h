/* The files that a verb writes about a task, with the caller's rights. */
#pragma once

#include "plan/plan.h"

/* `flags` is O_TRUNC or O_APPEND. It leaves `fd` as it is if the plan has no such output. */
int output_open(const struct plan *plan, enum output output, int flags, int *fd);

/* With no plan, nothing says whether a symlink on the way can be trusted, so none is followed. */
int output_open_unplanned(const struct caller *caller, const char *path);
