/*
 * The folders that a sandbox makes on the host for its mounts, and removes again if they are empty.
 *
 * Runs that overlap may need the same one, and removing it would take it from under the others. So
 * whoever makes such a folder holds a read lock on it, and so does every run that finds it locked.
 * A folder cannot have a write lock, so the locks are in nobody's way.
 */
#pragma once

#include "plan/plan.h"
#include "sandbox/record.h"

/* Makes those that the plan needs, and gives the locks to the record. */
int folders_prepare(const struct plan *plan, struct record *record);

/* Removes a folder if it is empty. Returns 1 if it stays because another run is using it. */
int folder_remove(const struct record *record, const char *path);
