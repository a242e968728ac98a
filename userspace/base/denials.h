/* The distinct denials of a task or a command, each with its count. */
#pragma once

#include "base/arena.h"
#include "base/event.h"

struct denial {
    struct audit_event event; /* the first of its kind */
    uint64_t count;
};

struct denials {
    VEC(struct denial) distinct;
    uint64_t count; /* of all of them */
};

/* The sandbox decides how many there are, so only `most` distinct ones are kept. */
int denials_note(struct arena *arena, struct denials *denials, size_t most,
                 const struct audit_event *event);

/* Events with a "count". Null when out of memory. */
json_t *denials_to_json(const struct denials *denials, const char *sandbox);
