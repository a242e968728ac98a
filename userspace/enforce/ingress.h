/* tc programs on the frames that arrive on a link, and work inside a network namespace. */
#pragma once

#include <stdint.h>

/* Lower priorities run first. A program that is there already is -EEXIST. */
int ingress_attach(unsigned link, int program, uint32_t priority);

/* Calls `work` with this thread in the namespace, and brings the thread back. */
int in_network(int network_namespace, int (*work)(void *context), void *context);
