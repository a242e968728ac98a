/*
 * The code interpreter. Its server is a detached command that keeps the kernels, and each request
 * is a command of its own that passes its input on to that server. So a request has the timeout,
 * the denials and the audit lines of any command, and nothing outside the sandbox speaks to a
 * kernel. docs/interpreter.md has the requests and their answers.
 */
#pragma once

#include "supervisor/process.h"

/* As process_start_requested(), but it knows the `interpreter` of a Command too. */
int interpreter_or_process_start(struct supervisor *supervisor, const json_t *request,
                                 const int streams[3], struct process **out);

/* The same for a caller who may run nothing: a command is refused here, and code by the server. */
int interpreter_manage(struct supervisor *supervisor, const json_t *request, const int streams[3],
                       struct process **out);

bool interpreter_runs(const struct supervisor *supervisor);
