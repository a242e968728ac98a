/* Starting the unprivileged processes that parse what comes in. */
#pragma once

#include "base/caller.h"
#include "enforce/cgroup.h"

/* `program` is our own, open. `cgroup` may be null. Returns the link to the new frontend. */
int frontend_start(int program, const struct caller *caller, const char *role,
                   const struct cgroup *cgroup);

/* Returns the socket for the metrics frontend. */
int frontend_listen_web(const char *text);
