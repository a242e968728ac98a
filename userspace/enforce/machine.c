#include "enforce/machine.h"

#include <sched.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/kvm.h"
#include "enforce/landlock.h"

int machine_open(struct arena *arena, const struct caller *caller, struct machine *machine)
{
    struct sysinfo system;

    *machine = (struct machine){.caller = caller, .state.fd = -1};
    programs_init(&machine->programs);
    if (sysinfo(&system) < 0)
        return fail_errno("cannot tell how much memory the host has");
    machine->host.memory = (uint64_t)system.totalram * system.mem_unit;
    TRY(UNLESS_SHORT(state_open(arena, caller, &machine->state)));
    return UNLESS_SHORT(hierarchy_find(arena, caller, &machine->hierarchy));
}

static int probe_programs(struct arena *arena, struct machine *machine)
{
    struct host *host = &machine->host;

    if (!machine->caller->privileged) {
        host->no_net = "only root can load BPF programs; run bailey with sudo";
    } else if (!machine->hierarchy.unified) {
        host->no_net = "there is no writable cgroup v2 hierarchy; mount one at /sys/fs/cgroup";
    } else {
        int result = pins_open(&machine->state, &machine->hierarchy, &machine->programs);

        /* Only a kernel that will not do it is a reason to go on without. */
        if (result < 0 && result != -EPERM && result != -ENOSYS && result != -EINVAL &&
            result != -ENODEV && result != -EACCES)
            return result;
        if (result < 0)
            NEED(host->no_net = arena_strdup(arena, error_message()));
    }
    host->bpf_net = !host->no_net;
    host->bpf_lsm = machine->programs.link_count > 0;
    if (!host->bpf_lsm)
        host->no_lsm = host->no_net ?: machine->programs.no_lsm;
    return 0;
}

/* For what root could always do, so that trying would say nothing about the sandbox's user. */
static bool is_linux_from(const char *release)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, release) >= 0;
}

int machine_probe(struct arena *arena, struct machine *machine)
{
    struct host *host = &machine->host;

    TRY(host->landlock = UNLESS_SHORT(landlock_abi()));
    host->links_by_descriptor = is_linux_from("6.10");
    host->tmpfs_attributes = is_linux_from("6.6");
    for (int controller = 0; controller < CONTROLLER_COUNT; controller++)
        host->controllers[controller] = machine->hierarchy.parents[controller];
    host->cgroup_v2_only = text_is(machine->hierarchy.mount ?: "", CGROUP_ROOT);
    host->cgroup_v1 = machine->hierarchy.v1;
    return UNLESS_SHORT(probe_programs(arena, machine));
}

int machine_probe_kvm(struct arena *arena, struct machine *machine)
{
    SCOPED_FD kvm = kvm_open();
    cpu_set_t usable;

    if (kvm == -ENOTSUP)
        NEED(machine->host.no_kvm = arena_strdup(arena, error_message()));
    machine->host.cpus = sched_getaffinity(0, sizeof(usable), &usable) < 0 ? 1 : CPU_COUNT(&usable);
    return kvm < 0 && kvm != -ENOTSUP ? kvm : 0;
}

void machine_close(struct machine *machine)
{
    if (!machine->caller)
        return;
    programs_close(&machine->programs);
    fd_close(&machine->state.fd);
}
