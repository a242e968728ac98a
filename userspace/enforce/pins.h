/*
 * Keeps the programs loaded between runs, in BPFFS/bailey/VERSION.
 *
 * The protocol rests on a lock on the state folder. A run holds it shared from opening the pins
 * until its binding has a slot. Loading, removing and releasing others' bindings hold it
 * exclusive. A set is built and proved under another name and then renamed, so one that is there
 * is whole.
 */
#pragma once

#include "enforce/hierarchy.h"
#include "enforce/programs.h"
#include "enforce/state.h"

/* Opens this release's set, loading it if this is the first run. It then holds the shared lock. */
int pins_open(const struct state *state, const struct hierarchy *hierarchy, struct programs *out);
int pins_lock(const struct state *state); /* shared */
void pins_unlock(const struct state *state);

/* Releases the bindings, in every set, whose cgroups have gone. */
int pins_collect(const struct state *state, const struct hierarchy *hierarchy);

/* The same, and removes the sets of other releases that nothing uses. */
int pins_prune(const struct state *state, const struct hierarchy *hierarchy);

/* Releases a cgroup's bindings in the sets of other releases, or with `all` in this one too. */
int pins_release(const struct state *state, uint64_t cgroup, bool all);

/* Whether there is a bpffs, so that none need be mounted. */
bool pins_have_home(void);

/* Removes every set, and returns how many there were. With a sandbox bound it is -EBUSY. */
int pins_remove(const struct state *state, const struct hierarchy *hierarchy);
