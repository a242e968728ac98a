/*
 * Compiles a caller's rules for a binder. It is baileyd run anew under another name, as the
 * helpers' user, so that root parses none of them and no secret of the agent's is in its memory.
 */
#pragma once

#include "ipc/helper.h"
#include "lookup.h"

#define COMPILER_NAME "bailey-compiler"

/* Starts one, unless `compiler` has been started. */
int compiler_start(const struct caller *caller, struct helper *compiler);

/* Gives it the caller's file of rules, and ends it. The kernel is safe with any table. */
int compiler_finish(struct helper *compiler, int rules, struct arena *arena, struct bly_table *out);

int compiler_main(void);
