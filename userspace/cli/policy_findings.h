/* Shows what `policy check` and `policy diff` find, in words and in JSON. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "author/finding.h"

void findings_print(FILE *stream, const char *prefix, const findings *list);

/* Null when out of memory. */
json_t *findings_to_json(const findings *list);
