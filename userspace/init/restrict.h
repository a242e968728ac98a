/* Steps of confinement that the supervisor's child and the init share. Each fails with errno. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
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

/* For an init that confines itself, or that a guest confines. */
struct confinement {
    uint32_t uid, gid;    /* 0 for a command that is root */
    uint64_t proc_access; /* what the ruleset must still be told to allow in /proc */
    uint64_t descriptors; /* the caller's soft limit, which a runtime does not pass on */
    uint32_t umask, limit_count;
    uint32_t filter_flags;
    uint32_t warms_up;                                 /* see join_warm_up() */
    struct resource_limit limits[RESOURCE_LIMITS_MAX]; /* the first is that on core files */
};

static inline int confinement_set_limits(const struct confinement *wanted)
{
    struct rlimit limit;

    umask(wanted->umask);
    if (wanted->limit_count > RESOURCE_LIMITS_MAX || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return -1;
    limit.rlim_cur = wanted->descriptors < limit.rlim_max ? wanted->descriptors : limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit)
               ?: resource_limits_lower(wanted->limits, wanted->limit_count);
}

#define HOSTNAME "sandbox"

/* CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_KILL, CAP_SETGID and CAP_SETUID */
#define CAPABILITIES_OF_ROOT 0xebU
/* CAP_SYS_RESOURCE, with which the init reads the tags of other users' processes */
#define CAPABILITIES_OF_INIT 0x1000000U

static inline int capabilities_set(uint32_t held, uint32_t inheritable)
{
    const uint32_t version_3 = 0x20080522;
    uint32_t header[2] = {version_3, 0}, sets[6] = {held, held, inheritable};

    return (int)syscall(SYS_capset, header, sets);
}

/*
 * No program can ever have more than `kept`, except that the next one also has `own`. libcap would
 * hide a failure here.
 */
static inline int capabilities_keep(uint32_t kept, uint32_t own)
{
    const uint32_t set_pcap = 1U << 8;
    unsigned long number = 0;

    if (own && capabilities_set(kept | own | set_pcap, own) < 0)
        return -1;
    while ((number < 32 && kept >> number & 1) ||
           prctl(PR_CAPBSET_DROP, number, 0UL, 0UL, 0UL) == 0)
        number++;
    /* It has gone past the last one. */
    if (errno != EINVAL || number < 32 || capabilities_set(kept | own, own) < 0)
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
}

/* On native, the variable that has the descriptor of the filter's listener when the init starts. */
#define LISTENER_VARIABLE "LISTENER"
/* The same for the path of the home, if the supervisor is to have that open. */
#define HOME_VARIABLE "OWN_HOME"

enum filter_flag {
    FILTER_ANY_ID = 1, /* the sandbox has other users */
    FILTER_ANY_MODE =
        2,           /* a kernel of its own may pass on a setuid bit, for the host to take off */
    FILTER_DEAF = 4, /* nobody is to listen */
};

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
static inline int filter_install_listening(const void *code, size_t size, unsigned flags,
                                           int *listener)
{
    const unsigned long new_listener = 1 << 3, wait_killable = 1 << 5;
    const uint32_t return_code = 0x06, notify = 0x7fc00000, give_errno = 0x00050000, data = 0xffff;
    const uint32_t if_at_least = 0x35, allow = 0x7fff0000;
    struct {
        uint16_t code, jumps;
        uint32_t value;
    } own[1024];
    const uint32_t uid = getuid(), gid = getgid();

    errno = E2BIG;
    if (size > sizeof(own))
        return -1;
    memcpy(own, code, size);
    for (size_t i = 0; i < size / sizeof(*own); i++) {
        bool is_id = own[i].value == FILTER_OWN_UID || own[i].value == FILTER_OWN_GID;

        if (is_id && flags & FILTER_ANY_ID)
            own[i].code = if_at_least, own[i].value = 0;
        else if (is_id)
            own[i].value = own[i].value == FILTER_OWN_UID ? uid : gid;
        else if (own[i].code == return_code && own[i].value == (notify | FILTER_CHMOD))
            own[i].value = flags & FILTER_ANY_MODE ? allow : notify | EPERM;
    }
    *listener = flags & FILTER_DEAF ? -1 : filter_install(own, size, new_listener | wait_killable);
    if (*listener >= 0)
        return 0;
    if (!(flags & FILTER_DEAF) && errno != EBUSY && errno != EINVAL)
        return -1;
    for (size_t i = 0; i < size / sizeof(*own); i++)
        if (own[i].code == return_code && (own[i].value & ~data) == notify)
            own[i].value = give_errno | (own[i].value & data);
    return filter_install(own, size, 0);
}
