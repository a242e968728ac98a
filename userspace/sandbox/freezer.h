/*
 * Makes a sandbox's processes stand still. Its cgroup's freezer does that unseen. Without a cgroup
 * the init stops them with signals, which a process that means to can undo.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Begins to. */
int sandbox_freeze(struct sandbox *sandbox);

/* Waits until they stand still, so another process calls it, with the cgroup and the token open. */
int sandbox_await_frozen(struct sandbox *sandbox);

int sandbox_thaw(struct sandbox *sandbox);
