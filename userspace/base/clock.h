/* Time that only goes forward. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

static inline uint64_t clock_microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline uint64_t clock_milliseconds(void)
{
    return clock_microseconds() / 1000;
}

static inline struct timeval timeval_of(uint64_t milliseconds)
{
    return (struct timeval){(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000};
}

static inline struct timespec timespec_of(uint64_t milliseconds)
{
    return (struct timespec){(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000000};
}

static inline uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}
