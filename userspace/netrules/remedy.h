/* The flag that would allow what no rule does, as the gateway and `policy why` both print it. */
#pragma once

#include "netrules/egress.h"

#define REMEDY_SIZE 1024

/* Fails for what cannot be an allow rule. */
int remedy_check_rule(const char *rule);

/* Writes the narrowest rule that allows the request, and takes nothing from other rules. */
void remedy_rule_for_request(const struct egress *egress, const struct egress_request *request,
                             char rule[REMEDY_SIZE]);

/* Writes "add --allow RULE", ready for a shell; or why there can be no such rule. */
void remedy_allow(const char *rule, char remedy[REMEDY_SIZE]);

/* The same with the rule for a request. */
void remedy_allow_request(const struct egress *egress, const struct egress_request *request,
                          char remedy[REMEDY_SIZE]);
