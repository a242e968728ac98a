/* The agent's counts as text for Prometheus. docs/metrics.md lists them. */
#pragma once

#include "daemon/manager.h"

/* The caller frees the text. */
int metrics_render(struct manager *manager, char **out);
