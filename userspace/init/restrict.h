/* Steps of confinement that the supervisor's child and the init share. Each fails with errno. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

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

/* Every set is emptied, and no program can fill one again. libcap would hide a failure here. */
static inline int capabilities_drop(void)
{
    const uint32_t version_3 = 0x20080522;
    uint32_t header[2] = {version_3, 0}, none[6] = {0};
    unsigned long number = 0;

    while (prctl(PR_CAPBSET_DROP, number, 0UL, 0UL, 0UL) == 0)
        number++;
    /* It has gone past the last one. */
    if (errno != EINVAL || number == 0 || syscall(SYS_capset, header, none) < 0)
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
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
