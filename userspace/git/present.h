/* What a task is shown in place of a few of git's files, so that git works within its policy. */
#pragma once

#include "git/admit.h"
#include "git/index.h"

/* The files that may be changed, or made, for the task. */
#define GIT_PRESENTED_FILES "config index info/exclude info/attributes"

/* The filter that a denied file gets. The sandbox's settings define it. */
#define GIT_DENIED_FILTER "bailey-denied"

/*
 * Fills the context's `denied`, `fixed` and `excluded` from absolute paths, for the repository
 * that it is about.
 */
int git_context_restrict(struct git_context *context, const strings *denied, const strings *fixed);

int git_present(struct git_context *context, const char *name, struct blob host, struct blob *out);

/* Returns 1 if the task gets `out`, written for the context's owner, and 0 if it gets `host`. */
int git_present_index(struct git_context *context, struct blob host, struct git_index *out);

/* Takes the lines that git_present() added out of a list again. */
int git_withdraw_lines(struct arena *arena, struct blob *text);
