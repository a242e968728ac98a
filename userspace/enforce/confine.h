/* What a process gives up for good before it becomes the sandbox's init. */
#pragma once

#include "policy/plan.h"

/* Resource limits, capabilities, new privileges, Landlock where it is planned, system calls. */
int confine_self(const struct plan *plan);
