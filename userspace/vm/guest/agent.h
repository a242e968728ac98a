/* A guest's process 1, once it has booted: the other end of the host's relay. */
#pragma once

#include "vm/guest/sandbox.h"

/* It says that it is ready, is saved while it waits, and goes on in each copy. It never succeeds.
 */
int agent_run(struct guest *guest, const struct guest_sandbox *sandbox);
