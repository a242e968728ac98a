/*
 * The agent's state folder. The file `format` names its layout, and is locked by the warden.
 * `supervisors/ID` is the socket of each living supervisor.
 */
#pragma once

#include "sandbox/record.h"

#define STORE_FORMAT "baileyd-state-1"
#define STORE_SUPERVISORS "supervisors"

/* Makes the folder if need be, and returns the lock. One of another format is refused. */
int store_open(const char *path);

/* For a supervisor. The socket goes into its record. */
int store_listen(const char *path, struct record *record);

/* `folder` is the open folder of sockets. A dead supervisor's socket is removed, and is -ESRCH. */
int store_connect(int folder, const char *id);

/* Keeps any warden from starting while the result is open. It is -1 if there is one. */
int store_lock_if_unused(const char *path);
