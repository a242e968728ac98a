/* The lines that a change adds and removes. */
#pragma once

#include "review/review.h"

struct patch {
    const char *hunks;   /* in the unified format, with no header and not escaped; may be empty */
    const char *omitted; /* why there are none though the content differs, or null */
    bool binary;
};

/* For a change that has been inspected. The old lines are those that the host has now. */
int patch_make(struct arena *arena, const struct review *review, const struct change *change,
               struct patch *out);
