/* Clears what killed supervisors left behind, and the layers of removed snapshots. */
#pragma once

#include "daemon/manager.h"

/* A child does it, since it may wait for locks. */
void janitor_sweep(struct manager *manager);
