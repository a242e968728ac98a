/*
 * The agent's state folder. The file `format` names its layout, and is locked by the manager.
 * `supervisors/ID` is the socket of each living supervisor.
 */
#pragma once

#include "sandbox/record.h"

#define STATE_FORMAT "baileyd-state-1"
#define STATE_SUPERVISORS "supervisors"

/* Makes the folder if need be, and returns the lock. One of another format is refused. */
int state_folder_open(const char *path);

/* For a supervisor. The socket goes into its record. */
int state_folder_listen(const char *path, struct record *record);

/* `folder` is the open folder of sockets. A dead supervisor's socket is removed, and is -ESRCH. */
int state_folder_connect(int folder, const char *id);

/* Keeps any manager from starting while the result is open. It is -1 if there is one. */
int state_folder_lock_if_unused(const char *path);
