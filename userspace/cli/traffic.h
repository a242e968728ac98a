/* What a run did on the network, counted from its events for the receipt. */
#pragma once

#include "base/arena.h"
#include "base/event.h"

struct counts {
    uint64_t allowed, denied, failed;
};

struct tally {
    const char *name;
    uint64_t count;
};

typedef VEC(struct tally) tallies;

struct traffic {
    struct counts lookups, connections, requests;
    tallies hosts, secrets; /* the distinct ones, up to a limit */
};

int traffic_count(struct arena *arena, struct traffic *traffic, const struct audit_event *event);

/* Null when out of memory. */
json_t *traffic_to_json(const struct traffic *traffic);
json_t *tallies_to_json(const tallies *list, const char *name_key, const char *count_key);
