#include "enforce/confine.h"

#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/limit.h"

_Static_assert(CAPABILITIES_OF_ROOT ==
                       (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
                        1U << CAP_KILL | 1U << CAP_SETGID | 1U << CAP_SETUID) &&
                   CAPABILITIES_OF_INIT == 1U << CAP_SYS_RESOURCE,
               "the init has no kernel headers, so it has these as numbers");

EMBED(filter_with_memfd, BUILD_DIR "/seccomp/with-memfd.bpf")
EMBED(filter_without_memfd, BUILD_DIR "/seccomp/without-memfd.bpf")
EMBED(filter_modes, BUILD_DIR "/seccomp/modes.bpf")

static size_t confine_limits(const struct plan *plan,
                             struct resource_limit out[RESOURCE_LIMITS_MAX])
{
    const struct limits *limits = &plan->host_limits;
    const bool *has_cgroup = plan->host->controllers;
    size_t count = 0;

    out[count++] = (struct resource_limit){RLIMIT_CORE, 0};

    /* It counts what is only reserved, as sanitizers do by the terabyte, so it is no default. */
    if (!has_cgroup[CONTROLLER_MEMORY] && policy_value(plan->policy, SETTING_MEMORY))
        out[count++] = (struct resource_limit){plan->traits->memory_rlimit, limits->memory};
    /* The kernel counts processes for each user namespace, so this is the sandbox's own count. */
    if (!has_cgroup[CONTROLLER_PIDS] || plan->traits->own_kernel)
        out[count++] = (struct resource_limit){RLIMIT_NPROC, limits->pids + 1};
    if (!has_cgroup[CONTROLLER_CPU] && limits->cpus)
        out[count++] =
            (struct resource_limit){RLIMIT_CPU, howmany(limits->cpus * limits->timeout, 1000000)};
    return count;
}

struct blob confine_filter_with_memfd(void)
{
    return filter_with_memfd();
}

/* Neither a mount nor Landlock can keep a memory file from running. */
struct blob confine_filter(const struct plan *plan)
{
    return plan_has_lsm(plan) || plan->memory_files_run ? filter_with_memfd()
                                                        : filter_without_memfd();
}

int confine_drop_capabilities(void)
{
    const unsigned long locks = SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP |
                                SECBIT_NO_SETUID_FIXUP_LOCKED | SECBIT_KEEP_CAPS_LOCKED |
                                SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED;

    if (prctl(PR_SET_SECUREBITS, locks, 0UL, 0UL, 0UL) < 0 || capabilities_keep(0, 0) < 0)
        return fail_errno("cannot drop capabilities");
    return 0;
}

/* Root keeps its few capabilities across execve(), and loses them when it becomes another user. */
static int keep_roots_capabilities(void)
{
    const unsigned long locks = SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED;

    if (prctl(PR_SET_SECUREBITS, locks, 0UL, 0UL, 0UL) < 0 ||
        capabilities_keep(CAPABILITIES_OF_ROOT, CAPABILITIES_OF_INIT) < 0)
        return fail_errno("cannot drop capabilities");
    return 0;
}

unsigned confine_filter_flags(const struct plan *plan)
{
    return (plan->resolved.other_users ? FILTER_ANY_ID : 0) |
           (policy_is_root(plan->policy) && has_user_space_kernel(plan->traits) ? FILTER_ANY_MODE
                                                                                : 0);
}

int confine_describe(const struct plan *plan, struct confinement *out)
{
    struct rlimit descriptors;

    TRY(descriptor_limit_restore());
    if (getrlimit(RLIMIT_NOFILE, &descriptors) < 0)
        return fail_errno("cannot read the limit on descriptors");
    descriptor_limit_raise();
    *out = (struct confinement){.uid = command_id(plan->policy, plan->caller->uid),
                                .gid = command_id(plan->policy, plan->caller->gid),
                                .descriptors = descriptors.rlim_cur,
                                .umask = umask(0),
                                .filter_flags = confine_filter_flags(plan)};
    umask(out->umask);
    out->limit_count = confine_limits(plan, out->limits);
    return 0;
}

int confine_file_modes(int *listener)
{
    return confine_calls(filter_modes(), listener ? 0 : FILTER_DEAF, listener ?: &(int){0});
}

int confine_capabilities(bool is_root)
{
    return is_root ? keep_roots_capabilities() : confine_drop_capabilities();
}

int confine_calls(struct blob filter, unsigned flags, int *listener)
{
    if (filter_install_listening(filter.data, filter.size, flags, listener) < 0)
        return fail_errno("cannot install the seccomp filter");
    return 0;
}

int confine_resources(const struct plan *plan)
{
    struct resource_limit limits[RESOURCE_LIMITS_MAX];

    if (resource_limits_lower(limits, confine_limits(plan, limits)) < 0)
        return fail_errno("cannot set a resource limit");
    return 0;
}
