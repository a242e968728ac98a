/*
 * Gives a JSON text as libyaml's events. libyaml itself refuses some valid JSON, such as a
 * surrogate pair, and folds characters that only YAML takes for line breaks. jansson reads all of
 * it but keeps no line numbers, by which rules are named.
 */
#pragma once

#include <yaml.h>

#include "base/arena.h"

struct json_events {
    struct arena *arena;
    const char *at, *end;
    yaml_mark_t mark;
};

/* It leaves `out` as it was unless `text` is a JSON object. */
int json_events_open(struct arena *arena, struct blob text, struct json_events *out);

/* Call it only until the object has ended. The event belongs to the arena. */
int json_events_next(struct json_events *events, yaml_event_t *out);
