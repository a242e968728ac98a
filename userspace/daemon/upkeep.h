/* Reaping the manager's children, and clearing up after them. */
#pragma once

#include "daemon/manager.h"

/* From here on the pools, the watchers and the listeners hear what happens to sandboxes. */
int upkeep_start(struct manager *manager);

void upkeep_reap(struct manager *manager);
