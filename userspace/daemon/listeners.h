/* The agent's listening sockets, and the frontends that serve those who come in. */
#pragma once

#include "daemon/manager.h"

/* Binds the sockets. Callers of the API wait until listeners_consider() lets them in. */
int listeners_bind(struct manager *manager);

/* Starts to accept callers if every sandbox of the last manager has been adopted. */
void listeners_consider(struct manager *manager);

/* Whether a frontend is in the cgroups of that account. */
bool listeners_serve(const struct manager *manager, uid_t account);

/* Calls that have their sandbox go on. */
void listeners_close(struct manager *manager);
