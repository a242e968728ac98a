/* Shows how far a plan's rules are held, in words and in JSON. */
#pragma once

#include <jansson.h>

#include "plan/plan.h"

/* One line on standard error for each limit that rules written by the user run into. */
void rule_statuses_warn(const struct policy *policy, const rule_statuses *statuses);

/* A table on standard output, of the user's rules or of the baseline's. */
void rule_statuses_print(const rule_statuses *statuses, bool written);

/* Null when out of memory. */
json_t *rule_statuses_to_json(const rule_statuses *statuses);

/* Those of the baseline that are about git, where they leave something open. */
void rule_statuses_print_git(const rule_statuses *statuses);
