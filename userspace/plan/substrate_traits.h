/* What each substrate declares about itself. No other code asks which substrate it is on. */
#pragma once

#include "policy/policy.h"

struct substrate_traits {
    const char *runtime;   /* the program that it runs, or null */
    const char *isolation; /* the enforcers that keep a command from the host's kernel */
    const char *addresses; /* with root, the enforcer that judges addresses */
    /*
     * The name of a kernel of its own, or null. The host's LSMs and its count of processes then do
     * not see the command, and the host's processes in the sandbox are not the command's.
     */
    const char *own_kernel;
    /*
     * That kernel is Linux, in a virtual machine. BPF-LSM there holds file and exec rules again and
     * reports on them, but the host holds what it can as if that kernel were taken over.
     */
    bool has_guest;
    const char *supplied[3]; /* folders that it fills itself, apart from a scratch folder in them */
    int memory_rlimit;       /* what bounds a process's memory where there is no cgroup */
    /* What it needs to run a small command, or 0 if files do not count. See sandbox/memory.h. */
    uint64_t memory_reserve;

    /* What it leaves open, in place of the usual limit. Each may be null. */
    const char *restrictions, *memory_without_cgroup, *pids, *sockets, *system_programs;
    const char *without_links; /* where the host cannot link a file by its descriptor */
};

const struct substrate_traits *substrate_traits(enum substrate_id id);

static inline const struct substrate_traits *policy_traits(const struct policy *policy)
{
    return substrate_traits(policy_substrate(policy));
}

/* gVisor's is a program that answers system calls. A guest's is Linux. */
static inline bool has_user_space_kernel(const struct substrate_traits *traits)
{
    return traits->own_kernel && !traits->has_guest;
}

#define PRESENT_FILES "it covers only the files present at the start, until the host replaces one"
#define ONLY_GUEST(what)                                                                           \
    "only the guest holds " what ", so that is lost if its kernel is taken over"
#define NO_CGROUP_REMEDY "run as root, or in a delegated cgroup (systemd-run --user --scope)"
