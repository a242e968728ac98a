#include "enforce/tc.h"

#include <bpf/bpf.h>
#include <sched.h>

#include "base/fd.h"

int tc_attach(unsigned link, enum bpf_tc_attach_point side, int program, uint32_t priority)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)link, .attach_point = side);
    struct bpf_prog_info info = {0};

    if (bpf_obj_get_info_by_fd(program, &info, &(uint32_t){sizeof(info)}) < 0)
        return fail_errno("cannot identify the tc program");
    LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program, .handle = info.id, .priority = priority);
    if (!getenv("BAILEY_BPF_LOG"))
        libbpf_set_print(NULL);
    if ((bpf_tc_hook_create(&hook) < 0 && errno != EEXIST) || bpf_tc_attach(&hook, &filter) < 0)
        return fail_errno("cannot attach a tc program, which needs the kernel's sch_ingress and "
                          "cls_bpf");
    return 0;
}

int in_network(int network_namespace, int (*work)(void *context), void *context)
{
    SCOPED_FD own = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

    /* The first call shows that there is a way back. */
    if (own < 0 || setns(own, CLONE_NEWNET) < 0 || setns(network_namespace, CLONE_NEWNET) < 0)
        return fail_errno("cannot enter the network namespace");
    int result = work(context);
    if (setns(own, CLONE_NEWNET) < 0)
        return fail_errno("cannot leave the network namespace");
    return result;
}
