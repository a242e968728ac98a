/* Steps of confinement that the supervisor's child and the init share. Each fails with errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define RESOURCE_LIMITS_MAX 5

struct resource_limit {
    uint64_t resource, value;
};

/* A limit that is lower already stays. */
static inline int resource_limits_lower(const struct resource_limit *limits, size_t count)
{
    for (const struct resource_limit *wanted = limits; wanted < limits + count; wanted++) {
        struct rlimit limit;

        if (getrlimit((int)wanted->resource, &limit) < 0)
            return -1;
        limit.rlim_cur = limit.rlim_cur < wanted->value ? limit.rlim_cur : wanted->value;
        limit.rlim_max = limit.rlim_max < wanted->value ? limit.rlim_max : wanted->value;
        if (setrlimit((int)wanted->resource, &limit) < 0)
            return -1;
    }
    return 0;
}

/* The init's C library has none of the kernel's headers, so this is struct sock_fprog by hand. */
static inline int filter_install(const void *code, size_t size)
{
    const unsigned long mode_filter = 2, instruction_size = 8;
    struct {
        unsigned short length;
        const void *code;
    } program = {size / instruction_size, code};

    return prctl(PR_SET_SECCOMP, mode_filter, &program);
}
