/* namespaces.yaml, in which the operator binds policies to namespaces. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

#define NAMESPACES_FILE "namespaces.yaml"

/* Fills in "namespaces" of a document that has its "policies" and "exempt". See assignment.h. */
int namespaces_parse(struct blob text, json_t *config);
