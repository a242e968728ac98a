/* The agent's listening unix sockets. */
#pragma once

#include "daemon/manager.h"

/* Binds the sockets. Callers of the API wait until listeners_consider() lets them in. */
int listeners_bind(struct manager *manager);

/* Starts to accept callers if every sandbox of the last manager has been adopted. */
void listeners_consider(struct manager *manager);

/* Calls that have their sandbox go on. */
void listeners_close(struct manager *manager);
