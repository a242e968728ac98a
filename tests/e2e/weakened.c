/*
 * Linked into a copy of bailey with --wrap, for the tests of `bailey verify`. Under the file name
 * bailey-without-NAME it leaves that enforcer out. The release has none of this.
 */
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/text.h"
#include "enforce/confine.h"
#include "enforce/landlock.h"
#include "enforce/link_guard.h"
#include "probe/fixture.h"
#include "sandbox/folders.h"
#include "sandbox/sandbox.h"
#include "supervisor/process.h"

static char own_path[PATH_MAX];

__attribute__((constructor)) static void read_own_path(void)
{
    if (readlink("/proc/self/exe", own_path, sizeof(own_path) - 1) < 0)
        abort();
}

static bool without(const char *enforcer)
{
    const char *name = text_after(strrchr(own_path, '/'), "/bailey-without-");

    return name && text_is(name, enforcer);
}

/* mk/test.mk finds the functions to wrap by this macro. */
#define WRAP(name) extern __typeof__(name) __real_##name, __wrap_##name

WRAP(prctl);
int __wrap_prctl(int option, ...)
{
    va_list list;

    va_start(list, option);
    unsigned long second = va_arg(list, unsigned long), third = va_arg(list, unsigned long);
    va_end(list);
    if (option == PR_CAPBSET_DROP && without("capabilities"))
        return __real_prctl(PR_CAPBSET_READ, second) < 0 ? -1 : 0;
    return __real_prctl(option, second, option == PR_SET_PDEATHSIG ? 0 : third, 0L, 0L);
}

WRAP(confine_filter);
struct blob __wrap_confine_filter(const struct plan *plan)
{
    static const struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

    return without("seccomp") ? (struct blob){(const char *)&allow, sizeof(allow)}
                              : __real_confine_filter(plan);
}

/* Only this one: without the others the sandbox does not start at all. */
WRAP(unshare);
int __wrap_unshare(int namespaces)
{
    /* Only a sandbox makes a cgroup namespace. */
    bool weakens = without("namespace") && (namespaces & CLONE_NEWCGROUP);

    return __real_unshare(namespaces & ~(weakens ? CLONE_NEWIPC : 0));
}

WRAP(cgroup_limit);
int __wrap_cgroup_limit(const struct cgroup *cgroup, const struct limits *limits, uint64_t own_pids)
{
    return without("limits") ? 0 : __real_cgroup_limit(cgroup, limits, own_pids);
}

WRAP(setrlimit);
int __wrap_setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    return without("limits") && resource != RLIMIT_NOFILE ? 0 : __real_setrlimit(resource, limit);
}

WRAP(plan_mounts);
int __wrap_plan_mounts(struct plan *plan)
{
    size_t kept = 0;

    TRY(__real_plan_mounts(plan));
    VEC_EACH (mount, &plan->mounts) {
        mount->write |= without("readonly") && strstr(mount->path, "/shown");
        mount->load |= without("noexec");
        if (!without("masks") || mount->kind != MOUNT_MASK)
            plan->mounts.at[kept++] = *mount;
    }
    plan->mounts.count = kept;
    return 0;
}

WRAP(landlock_enter);
int __wrap_landlock_enter(int ruleset)
{
    return without("landlock") ? 0 : __real_landlock_enter(ruleset);
}

WRAP(binding_prepare);
int __wrap_binding_prepare(const struct programs *programs, int cgroup,
                           const struct bly_table *table, uint32_t flags, struct binding *out)
{
    /* The proof that the LSM programs work binds files alone, and is left as it is. */
    if (without("bpf-lsm") && (flags & BLY_BIND_STEERED))
        flags &= ~BLY_BIND_FILES;
    return __real_binding_prepare(programs, cgroup, table, flags, out);
}

WRAP(programs_attach_net);
int __wrap_programs_attach_net(const struct programs *programs, int cgroup, bool container)
{
    return without("cgroup-bpf") ? 0 : __real_programs_attach_net(programs, cgroup, container);
}

WRAP(binding_guard_link);
int __wrap_binding_guard_link(const struct binding *binding, int network, const char *link)
{
    return without("tc-bpf") ? 0 : __real_binding_guard_link(binding, network, link);
}

WRAP(network_set_rules);
int __wrap_network_set_rules(struct network *network, const struct egress *egress, bool audits)
{
    return __real_network_set_rules(network, egress, audits || without("gateway"));
}

WRAP(egress_decide_address);
struct ruling __wrap_egress_decide_address(const struct egress *egress,
                                           const struct bly_destination *to)
{
    return without("metadata") ? (struct ruling){.allowed = true}
                               : __real_egress_decide_address(egress, to);
}

WRAP(process_start);
int __wrap_process_start(struct supervisor *supervisor, const struct command *command,
                         uint64_t timeout, struct process **out)
{
    VEC_EACH (entry, command->environment)
        if (without("placeholder") && text_after(*entry, "TOKEN="))
            *entry = "TOKEN=" FIXTURE_SECRET;
    if (without("deadline"))
        ((struct plan *)supervisor->sandbox.plan)->limits.timeout = 0;
    return __real_process_start(supervisor, command, timeout, out);
}

WRAP(folder_remove);
int __wrap_folder_remove(const struct record *record, const char *path)
{
    return without("teardown") ? 0 : __real_folder_remove(record, path);
}
