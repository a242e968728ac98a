/* How many events one sandbox may put into a log that others share. */
#pragma once

#include <stdbool.h>
#include <sys/param.h>

#include "base/clock.h"

#define ALLOWED_PER_SECOND 200
#define ALLOWED_AT_ONCE 2000

/* A zeroed one is full. */
struct allowance {
    uint64_t spent, since;
};

static inline bool allowance_take(struct allowance *allowance)
{
    uint64_t now = clock_milliseconds();
    uint64_t earned = (now - allowance->since) * ALLOWED_PER_SECOND / 1000;

    if (earned > 0)
        allowance->since = now;
    allowance->spent -= MIN(earned, allowance->spent);
    return allowance->spent < ALLOWED_AT_ONCE && ++allowance->spent;
}
