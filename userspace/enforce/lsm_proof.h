/* LSM programs attach without error, and never run, where bpf is not an active LSM. */
#pragma once

#include "enforce/hierarchy.h"

/* Succeeds only if the set pinned in `folder` really denies a process in a probe cgroup. */
int lsm_prove(const char *folder, const struct hierarchy *hierarchy);
