/* A second hold on files and programs, for hosts without BPF-LSM. */
#pragma once

#include "plan/plan.h"

/* 0 if the kernel has no Landlock. */
int landlock_abi(void);

/* The ruleset for the plan's mounts, which have been made below `root_path`. */
int landlock_build(const struct plan *plan, const char *root_path);

/* The rights on /proc, for a sandbox whose /proc is mounted after the ruleset was built. */
uint64_t landlock_proc_access(const struct plan *plan);

/* Confines the calling thread. */
int landlock_enter(int ruleset);

/* For a helper: it may then change only what lies in those folders. Without Landlock, nothing. */
int landlock_limit_changes(const strings *folders);
