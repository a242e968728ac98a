/* A token bucket. By default it is for the events that one sandbox puts into a shared log. */
#pragma once

#include <stdbool.h>
#include <sys/param.h>

#include "base/clock.h"

#define ALLOWED_PER_SECOND 200
#define ALLOWED_SECONDS 10UL /* so many seconds' worth may come at once */
#define ALLOWED_AT_ONCE (ALLOWED_SECONDS * ALLOWED_PER_SECOND)

/* A zeroed one is full. */
struct allowance {
    uint64_t spent, since;
};

static inline bool allowance_take_at(struct allowance *allowance, uint64_t per_second)
{
    uint64_t now = clock_milliseconds();
    uint64_t earned = (now - allowance->since) * per_second / 1000;

    if (earned > 0)
        allowance->since = now;
    allowance->spent -= MIN(earned, allowance->spent);
    return allowance->spent < ALLOWED_SECONDS * per_second && ++allowance->spent;
}

static inline bool allowance_take(struct allowance *allowance)
{
    return allowance_take_at(allowance, ALLOWED_PER_SECOND);
}
