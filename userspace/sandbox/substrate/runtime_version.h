/* Which OCI runtime a substrate would run, and which version that is. */
#pragma once

#include "enforce/machine.h"
#include "plan/plan.h"

/* The real path of the program of the plan's substrate, which must have a runtime. */
int runtime_find(const struct plan *plan, const char **out);

/* As `program --version` gives it, or empty if it gives none. */
int runtime_version(struct arena *arena, const struct machine *machine, const char *program,
                    const char **out);

/* Cuts the version out of "NAME version VERSION", which is the first line of `output`. */
const char *runtime_version_parse(char *output);

/*
 * The day of a release of gVisor as a number, 20240729 for "0.0~20240729.0" or
 * "release-20240729.0". A build from source names none, and is taken to be the latest.
 */
unsigned gvisor_release(const char *version);
