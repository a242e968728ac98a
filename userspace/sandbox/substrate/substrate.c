#include "sandbox/substrate/substrate.h"

#include <fcntl.h>

const struct substrate *substrate_of(const struct plan *plan)
{
    static const struct substrate *const substrates[SUBSTRATE_COUNT] = {
        &native_substrate, &runc_substrate, &gvisor_substrate, &microvm_substrate};

    return substrates[policy_substrate(plan->policy)];
}

int substrate_open_network(const struct sandbox *sandbox)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", sandbox->init.pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot open the sandbox's network namespace") : fd;
}
