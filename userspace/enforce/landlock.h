/* A second hold on files and programs, for hosts without BPF-LSM. */
#pragma once

#include "policy/plan.h"

/* 0 if the kernel has no Landlock. */
int landlock_abi(void);

/* Confines the calling process, which already has the plan's mounts as its root. */
int landlock_apply(const struct plan *plan);
