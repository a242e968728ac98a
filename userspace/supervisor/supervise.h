/* Watching over a sandbox that serves many commands. sandbox_exec() is for one that serves one. */
#pragma once

#include "sandbox/sandbox.h"

/*
 * Like sandbox_exec(), but a timeout, or SIGKILL among the command's signals, ends only the
 * command's processes, and the files stay. `timeout` is in milliseconds and may shorten the plan's.
 */
int sandbox_exec_sparing(struct sandbox *sandbox, const struct command *command, uint64_t timeout,
                         struct result *out);

/* Waits between commands, delivering events. Returns 1 if `fd` is readable. A fault is a failure.
 */
int sandbox_attend(struct sandbox *sandbox, int fd);

const char *outcome_name(enum outcome outcome);
