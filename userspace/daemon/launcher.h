/*
 * The launcher: a small process that forks the manager's supervisors and frontends, as children of
 * the manager. The manager's own memory and descriptors grow with each sandbox. A fork of it would
 * take ever longer, and each supervisor would keep the pages that the manager has written since.
 */
#pragma once

#include "daemon/manager.h"

/* Call it while the manager is small. One that ends is started again when it is needed. */
int launcher_start(struct manager *manager);

int launch_supervisor(struct manager *manager, const json_t *template, uid_t account,
                      struct helper *out);

/* Returns the link to it. The frontends of the agent's own account stay outside the bounds. */
int launch_frontend(struct manager *manager, const char *role, uid_t account);
