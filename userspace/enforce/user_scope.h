/* A login session's cgroup belongs to root, but the user's own systemd has a delegated subtree. */
#pragma once

#include <stdbool.h>

/* Asks that manager, if there is one, to move this process to a scope. True once it has moved. */
bool user_scope_enter(void);
