/*
 * Private homes that last. Each is a folder of the caller's store, on which every run that uses it
 * holds a shared lock. Of what it holds, a sandbox sees only the first:
 *
 *   files/       the home itself
 *   imported/    the user's files as they were last copied in, so that only a change is copied
 *   folder       a symlink to where the latest run started; its time is that of the run
 */
#pragma once

#include "base/home_path.h"
#include "plan/plan.h"
#include "sandbox/record.h"

/* Makes the plan's home if it has one, keeps it locked through `record`, and supplies its files. */
int home_prepare(const struct plan *plan, struct record *record);
