/* The files of each gitdir as the host and the task last both had them. */
#pragma once

#include "git/guard/view.h"

bool git_base_exists(const struct git_view *view, const char *gitdir);

/* So it is for a gitdir of the task's that has a place on the host, but not yet its files. */
bool git_base_is_empty(const struct git_view *view, const char *gitdir);

int git_base_load(const struct git_view *view, struct arena *arena, const char *gitdir,
                  git_files *out);

/* The index is large, so it has a file of its own, which is written only if `earlier` differs. */
int git_base_save(const struct git_view *view, const char *gitdir, const git_files *files,
                  const git_files *earlier);

/* Keeps the host's present index, which git never changes in place, and opens it. */
int git_base_keep_index(const struct git_view *view, const char *gitdir);
