/* What the verbs need to answer in JSON. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

/* Null when out of memory. */
json_t *strings_to_json(const strings *list);

/* Takes over `value`, which is null if making it ran out of memory. */
int json_write(int fd, json_t *value);
