/* Installs the agent's hook and kernel programs on a node, and removes them. */
#pragma once

#include "node/node.h"

/* Waits for an earlier agent to end, loads the kernel programs, and puts the hook on the host. */
int node_install(struct arena *arena, struct node *node);

/* With no pod worker running: removes every hook, rule, pin and file. */
int node_uninstall(struct node *node);
