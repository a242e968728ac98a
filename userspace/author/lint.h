/* Warns about rules that are valid but probably not intended. */
#pragma once

#include "author/finding.h"
#include "plan/plan.h"

/* Finds grants that are "dangerous" and rules that are "dead". The plan must be compiled. */
int policy_lint(const struct plan *plan, findings *out);
