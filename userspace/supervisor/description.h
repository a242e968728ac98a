/* What callers are told of a sandbox. */
#pragma once

#include "supervisor/state.h"

/* The members of a Sandbox in api/agent.proto, and "protocol". Null when out of memory. */
json_t *supervisor_describe(const struct supervisor *supervisor);

/* The members of a Usage. */
int supervisor_measure(const struct supervisor *supervisor, json_t **out);
