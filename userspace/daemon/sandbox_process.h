/*
 * The process that holds one of the agent's sandboxes: a supervisor with a link to the manager.
 * Once claimed it needs no manager. It keeps its own deadlines, and listens in the state folder for
 * the next manager to adopt it.
 */
#pragma once

#include "daemon/manager.h"

/* Runs in a child of the manager, whose standard input is the link. It returns an exit status. */
int sandbox_process_main(const struct manager *manager, const struct hierarchy *cgroups,
                         const json_t *template);
