/* One warning from `policy check`, or one difference from `policy diff`. */
#pragma once

#include "base/arena.h"

struct finding {
    const char *kind; /* such as "widened" or "dead" */
    const char *rule; /* where it was written */
    const char *message;
};

typedef VEC(struct finding) findings;

/* The message is null if making it ran out of memory. */
static inline int findings_add(struct arena *arena, findings *list, struct finding finding)
{
    NEED(finding.message);
    return VEC_PUSH(arena, list, finding);
}
