/* Steps of confinement that the supervisor's child and the init share. Each fails with errno. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/filter_ids.h"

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

/* On native, the variable that has the descriptor of the filter's listener when the init starts. */
#define LISTENER_VARIABLE "LISTENER"

/* The init's C library has none of the kernel's headers, so this is struct sock_fprog by hand. */
static inline int filter_install(const void *code, size_t size, unsigned long flags)
{
    const unsigned long set_mode_filter = 1, instruction_size = 8;
    struct {
        unsigned short length;
        const void *code;
    } program = {size / instruction_size, code};

    return (int)syscall(SYS_seccomp, set_mode_filter, flags, &program);
}

/*
 * Installs the sandbox's filter for the caller's own user and group, and sets `listener`. That is
 * -1 on gVisor, and under another filter that has one. Each call that would have been notified then
 * fails with its data as errno.
 */
static inline int filter_install_listening(const void *code, size_t size, int *listener)
{
    const unsigned long new_listener = 1 << 3, wait_killable = 1 << 5;
    const uint32_t return_code = 0x06, notify = 0x7fc00000, give_errno = 0x00050000, data = 0xffff;
    struct {
        uint16_t code, jumps;
        uint32_t value;
    } own[1024];
    const uint32_t uid = getuid(), gid = getgid();

    errno = E2BIG;
    if (size > sizeof(own))
        return -1;
    memcpy(own, code, size);
    for (size_t i = 0; i < size / sizeof(*own); i++)
        if (own[i].value == FILTER_OWN_UID || own[i].value == FILTER_OWN_GID)
            own[i].value = own[i].value == FILTER_OWN_UID ? uid : gid;
    if ((*listener = filter_install(own, size, new_listener | wait_killable)) >= 0)
        return 0;
    if (errno != EBUSY && errno != EINVAL)
        return -1;
    for (size_t i = 0; i < size / sizeof(*own); i++)
        if (own[i].code == return_code && (own[i].value & ~data) == notify)
            own[i].value = give_errno | (own[i].value & data);
    return filter_install(own, size, 0);
}
