/*
 * Copies files between the host and a sandbox's workspace, for --in and --out. No command may be
 * running.
 */
#pragma once

#include "sandbox/sandbox.h"

/* A file, or what a folder holds. What the policy denies is left out, with an event. */
int transfer_in(const struct sandbox *sandbox, const char *source);

/* Makes the folder for transfer_out() and opens it. `path` has no symlink in it. */
int transfer_open_destination(const struct plan *plan, const char *path);

/* Regular files, and symlinks if asked, but never over one that the policy protects. */
int transfer_out(const struct sandbox *sandbox, int folder, const char *path, bool symlinks);

/* The event for a path that a rule keeps from being copied. */
void sandbox_report_copy(const struct sandbox *sandbox, const char *path, const char *rule);
