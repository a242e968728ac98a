/*
 * The wire for a sandbox that has a network stack of its own. One end is in a namespace that has
 * nothing else. The other is in the sandbox's usual namespace, where what arrives is steered like
 * any local traffic.
 */
#pragma once

#define VETH_OUTER "gate"

/* Moves the calling process from the sandbox's network namespace into the new one. */
int veth_enter(void);

/* In this process's own network namespace. */
int loopback_up(void);
