/*
 * Pausing, resuming and saving a sandbox. Requests take turns, and a process of its own waits for
 * the freeze and copies the files, so that the loop goes on.
 */
#pragma once

#include "supervisor/state.h"

/* For "pause", "resume" and "snapshot" in ipc/protocol.h. It takes `channel`, to answer later. */
int snapshots_request(struct supervisor *supervisor, json_t *request, int *channel);

/* A snapshot whose files have been copied is finished first. */
void snapshots_close(struct supervisor *supervisor);
