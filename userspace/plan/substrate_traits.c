#include "plan/substrate_traits.h"

#include <sys/resource.h>

static const struct substrate_traits traits[SUBSTRATE_COUNT] = {
    [SUBSTRATE_NATIVE] = {.isolation = "namespaces, seccomp",
                          .addresses = "cgroup-bpf",
                          .memory_rlimit = RLIMIT_DATA,
                          .memory_reserve = 16 << 20},
    [SUBSTRATE_RUNC] = {.runtime = "runc",
                        .isolation = "runc, namespaces, seccomp",
                        .addresses = "cgroup-bpf",
                        .supplied = {"/proc"},
                        .memory_rlimit = RLIMIT_DATA,
                        .memory_reserve = 16 << 20},
    [SUBSTRATE_GVISOR] =
        {
            .runtime = "runsc",
            .isolation = "gvisor, namespaces, seccomp",
            .addresses = "tc-bpf",
            .own_kernel = "gVisor",
            .supplied = {"/proc", "/dev"},
            .memory_rlimit = RLIMIT_AS, /* it counts only the heap as data */
            .memory_reserve = 48 << 20,
            .restrictions = "under gVisor " PRESENT_FILES,
            .memory_without_cgroup = "without a cgroup it bounds the address space of each "
                                     "process, not their sum; " NO_CGROUP_REMEDY,
            .pids = "gVisor bounds the count, and reaching it is not reported",
            .sockets = "in a read-only grant, only the sockets that listen at the start are masked",
            .system_programs = "under gVisor a program inside a library folder can still be run",
            .without_links = "under gVisor before Linux 6.10, hard links can be made only in "
                             "/dev/shm, and a program there can be run through the dynamic loader",
        },
    [SUBSTRATE_MICROVM] =
        {
            .isolation = "kvm, namespaces, seccomp",
            .addresses = "tc-bpf",
            .own_kernel = "the microVM",
            .has_guest = true,
            .supplied = {"/proc", "/dev", "/sys"},
            .memory_rlimit = RLIMIT_DATA,
            .restrictions = ONLY_GUEST("it for files that appear or are replaced after the start"),
            .pids = ONLY_GUEST("the count"),
            .system_programs = ONLY_GUEST("which programs may run"),
        },
};

const struct substrate_traits *substrate_traits(enum substrate_id id)
{
    return &traits[id];
}
