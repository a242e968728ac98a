/*
 * How an init that a runtime has started reaches its supervisor, and gives up what it began with.
 */
#pragma once

/* Puts the channel at CHANNEL_FD. `console` gets the runtime's terminal, or -1. */
int join_supervisor(int *console);

/* Returns null, or what failed, with errno. */
const char *join_confine(int *listener);

/*
 * gVisor takes far longer over its first open file and its first new process than over later ones.
 * There this does both, so that a sandbox in a pool has them behind it.
 */
void join_warm_up(void);

/* In place of the first two, for the init of a guest. It is saved with the guest while it waits
 * here. */
const char *join_guest(void);
