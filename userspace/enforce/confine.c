#include "enforce/confine.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/capability.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "enforce/landlock.h"

EMBED(filter_with_memfd, BUILD_DIR "/seccomp/with-memfd.bpf")
EMBED(filter_without_memfd, BUILD_DIR "/seccomp/without-memfd.bpf")

static int lower_limit(int resource, uint64_t value)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return fail_errno("cannot read a resource limit");
    limit.rlim_cur = MIN(limit.rlim_cur, value);
    limit.rlim_max = MIN(limit.rlim_max, value);
    return setrlimit(resource, &limit) < 0 ? fail_errno("cannot set a resource limit") : 0;
}

static int lower_limits(const struct plan *plan)
{
    const struct limits *limits = &plan->limits;
    const bool *has_cgroup = plan->host->controllers;

    TRY(lower_limit(RLIMIT_CORE, 0));
    if (!has_cgroup[CONTROLLER_MEMORY])
        TRY(lower_limit(RLIMIT_DATA, limits->memory));
    /* The kernel counts processes for each user namespace, so this is the sandbox's own count. */
    if (!has_cgroup[CONTROLLER_PIDS])
        TRY(lower_limit(RLIMIT_NPROC, limits->pids + 1));
    if (!has_cgroup[CONTROLLER_CPU] && limits->cpus)
        TRY(lower_limit(RLIMIT_CPU, howmany(limits->cpus * limits->timeout, 1000000)));
    return 0;
}

/* This also empties the bounding set, locks the secure bits and sets no_new_privs. */
static int drop_capabilities(void)
{
    if (cap_set_mode(CAP_MODE_NOPRIV) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno("cannot drop capabilities");
    return 0;
}

static int filter_system_calls(const struct plan *plan)
{
    /* Neither a mount nor Landlock can keep a memory file from running. */
    struct blob filter = plan->host->bpf_lsm || plan->memory_files_run ? filter_with_memfd()
                                                                       : filter_without_memfd();
    struct sock_fprog program = {.len = filter.size / sizeof(struct sock_filter),
                                 .filter = (struct sock_filter *)filter.data};

    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        return fail_errno("cannot install the seccomp filter");
    return 0;
}

int confine_self(const struct plan *plan)
{
    TRY(drop_capabilities());
    if (!plan->host->bpf_lsm && plan->host->landlock)
        TRY(landlock_apply(plan));
    TRY(filter_system_calls(plan));
    return lower_limits(plan);
}
