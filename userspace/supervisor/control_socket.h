/* The socket at which a supervisor listens: one in a folder for each sandbox, named by its id. */
#pragma once

#include "sandbox/record.h"

/* In the state folder, for the supervisors that have no agent. */
#define CONTROL_FOLDER "consoles"

/*
 * Makes the folder if need be. The socket goes into the record, and so is removed with the sandbox.
 */
int control_socket_listen(const char *folder, struct record *record);

/* Returns the connection of a caller who is our own user, outside any sandbox. Others are told why
 * not. */
int control_socket_accept(int listener);

/* `folder` is open. It is -ESRCH for a sandbox that is not running. */
int control_socket_connect(int folder, const char *id);
