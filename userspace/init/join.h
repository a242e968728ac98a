/*
 * How an init that a runtime has started reaches its supervisor, and gives up what it began with.
 */
#pragma once

/* Puts the channel at CHANNEL_FD. `console` gets the runtime's terminal, or -1. */
int join_supervisor(int *console);

/* Returns null, or what failed, with errno. */
const char *join_confine(int *listener);

/* In place of both, for the init of a guest. It is saved with the guest while it waits here. */
const char *join_guest(void);
