/* A seccomp filter for a helper that parses hostile bytes. It is inline to spare the rest
 * libseccomp. */
#pragma once

#include <seccomp.h>

#include "base/error.h"

struct narrowed_call {
    int call;
    struct scmp_arg_cmp condition;
};

/* Every other call fails with EPERM from now on. */
static inline int allow_only_calls(const int *calls, size_t count,
                                   const struct narrowed_call *narrowed, size_t narrowed_count)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));

    NEED(filter);
    int result = seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    for (size_t i = 0; i < count && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
    for (size_t i = 0; i < narrowed_count && result == 0; i++)
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, narrowed[i].call, 1,
                                        &narrowed[i].condition);
    result = result ?: seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result ? fail_errno("cannot apply seccomp") : 0;
}
