/* The supervisor's side of the control protocol, which ipc/protocol.h describes. */
#pragma once

#include "ipc/message.h"
#include "supervisor/process.h"

/* Takes over a connection from the sandbox's own user, and serves it as a link. */
void session_open_link(struct supervisor *supervisor, int link);

/*
 * Serves a request that came on a link, and takes its channel for a new session. With `claim` that
 * function serves it, and the sandbox then ends with the session unless that asks to keep it.
 */
void session_open(struct supervisor *supervisor, struct message *message,
                  int (*claim)(void *context, const json_t *request));

/* Answers those who wait for the process to start or to end. */
void sessions_note(struct process *process);

/* Those who asked for the removal are told `result`. */
void sessions_close(struct supervisor *supervisor, int result);
