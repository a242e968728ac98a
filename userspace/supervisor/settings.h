/* What a caller may set on a sandbox that is running: its policy, ports, labels and lifetime. */
#pragma once

#include "supervisor/state.h"

/* Applies the members of an UpdateRequest, as ipc/protocol.h has them: all of them, or none. */
int supervisor_update(struct supervisor *supervisor, const json_t *request);
