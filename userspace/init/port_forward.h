/* Published ports, where the sandbox's loopback is on a network stack of its own. */
#pragma once

#include <stdbool.h>

/* Starts a process for the next connection. False when no more will come. */
bool port_forward_serve(int port_forward);
