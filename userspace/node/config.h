/* The ConfigMap's folder: namespaces.yaml, and a NAME.yaml for each policy. */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

/* Checks every file, and makes the document of assignment.h. `exempt` is divided by commas. */
int config_read(const char *folder, const char *exempt, json_t **out);

/* One of that document's policies, whole, in the given mode. */
int config_policy(const json_t *rules, bool audits, struct policy *policy);

/* A number that changes when the files in a folder do. A missing folder has one too. */
uint64_t folder_stamp(const char *folder);
