/* The agent's listening sockets, and the fronts that serve those who come in. */
#pragma once

#include "daemon/manager.h"

/* Binds both sockets. Callers of the API wait until the doors open. */
int doors_listen(struct agent *agent);

/* Opens them if every sandbox of the last warden has been adopted. */
void doors_consider(struct agent *agent);

/* Whether a front is in the cgroups of that account. */
bool doors_serve(const struct agent *agent, uid_t account);

/* Calls that have their sandbox go on. */
void doors_close(struct agent *agent);
