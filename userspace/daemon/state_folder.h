/*
 * The agent's state folder. The file `format` names its layout, and is locked by the manager.
 * `supervisors/ID` is the socket of each living supervisor. `binders` is empty, and each binder
 * locks two bytes of it.
 */
#pragma once

#define STATE_FORMAT "baileyd-state-1"
#define STATE_SUPERVISORS "supervisors"
#define STATE_BINDERS "binders"
#define STATE_TOKEN_SECRET "token-secret" /* only with --http; see daemon/login.h */

/* Makes the folder if need be, and returns the lock. One of another format is refused. */
int state_folder_open(const char *path);

/* Keeps any manager from starting while the result is open. It is -1 if there is one. */
int state_folder_lock_if_unused(const char *path);
