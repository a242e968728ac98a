/* How large a guest's machine is, and what the host then has to allow its sandbox. */
#include <sys/param.h>

#include "plan/plan.h"

#define MIB (1ULL << 20)
#define USUAL_MEMORY (2048 * MIB)
#define MEMORY_STEP (32 * MIB) /* each size needs a saved guest of its own */
#define KERNEL_MEMORY (128 * MIB)
#define CPUS_MAX 8
#define MONITOR_MEMORY (64 * MIB)
#define EMULATOR_MEMORY (96 * MIB)
#define MONITOR_THREADS 32

/* A file's name and inode take up to half as much again as the folder's size allows for. */
static uint64_t memory_for_files(const struct plan *plan)
{
    uint64_t size =
        plan->resolved.image.writable || plan->resolved.image.restores ? plan->limits.disk : 0;

    VEC_EACH (mount, &plan->mounts)
        if (mount->kind == MOUNT_SCRATCH && !mount->source)
            size += mount->size;
    return size + size / 2;
}

void plan_machine_size(struct plan *plan)
{
    struct machine_size *machine = &plan->machine;
    struct limits *limits = &plan->limits;

    if (!policy_value(plan->policy, SETTING_MEMORY))
        limits->memory = MIN(limits->memory, USUAL_MEMORY);
    uint64_t usable = MIN(limits->memory, plan->host->memory);
    machine->emulated = plan->host->no_kvm;
    /* The kernel's table of pages takes a share. */
    machine->memory = roundup(usable + usable / 32, MEMORY_STEP) + KERNEL_MEMORY;
    /* An emulator would run them all on one thread. */
    machine->cpus =
        machine->emulated
            ? 1
            : MIN(MIN(howmany(limits->cpus, 1000) ?: CPUS_MAX, plan->host->cpus), CPUS_MAX);
    plan->host_limits = *limits;
    plan->host_limits.pids = MONITOR_THREADS;
    plan->host_limits.memory = machine->memory + MONITOR_MEMORY + memory_for_files(plan) +
                               (machine->emulated ? EMULATOR_MEMORY : 0);
}
