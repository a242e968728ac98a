#include "enforce/tc.h"

#include <bpf/bpf.h>
#include <linux/pkt_cls.h>
#include <sched.h>

#include "base/fd.h"

/* Far above the ids of programs, which are the handles of tc_attach(). */
#define POD_HANDLE 0x7ba11e00

static int attach(unsigned link, enum bpf_tc_attach_point side, struct bpf_tc_opts *filter)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)link, .attach_point = side);

    if (!getenv("BAILEY_BPF_LOG"))
        libbpf_set_print(NULL);
    if ((bpf_tc_hook_create(&hook) < 0 && errno != EEXIST) || bpf_tc_attach(&hook, filter) < 0)
        return fail_errno("cannot attach a tc program, which needs the kernel's sch_ingress and "
                          "cls_bpf");
    return 0;
}

int tc_attach(unsigned link, enum bpf_tc_attach_point side, int program, enum tc_priority priority)
{
    struct bpf_prog_info info = {0};

    if (bpf_obj_get_info_by_fd(program, &info, &(uint32_t){sizeof(info)}) < 0)
        return fail_errno("cannot identify the tc program");
    LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program, .handle = info.id, .priority = priority);
    return attach(link, side, &filter);
}

int tc_put(unsigned link, enum bpf_tc_attach_point side, int program, enum tc_priority priority)
{
    LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program, .handle = POD_HANDLE, .priority = priority,
                .flags = BPF_TC_F_REPLACE);

    return attach(link, side, &filter);
}

void tc_take_off(unsigned link)
{
    static const enum bpf_tc_attach_point sides[] = {BPF_TC_INGRESS, BPF_TC_EGRESS};

    libbpf_set_print(NULL);
    ARRAY_EACH (side, sides) {
        LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)link, .attach_point = *side);

        /* A program goes before the stamp or the mark that it depends on. */
        for (uint32_t priority = TC_SECOND; priority >= TC_FIRST; priority--) {
            LIBBPF_OPTS(bpf_tc_opts, filter, .handle = POD_HANDLE, .priority = priority);

            bpf_tc_detach(&hook, &filter);
        }
    }
}

int tc_load_stamp(uint64_t cgroup)
{
    const struct bpf_insn store = {
        .code = BPF_STX | BPF_MEM | BPF_W, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_0};
    struct bpf_insn code[] = {
        {.code = BPF_ALU | BPF_MOV | BPF_K, .imm = (int32_t)cgroup},
        store,
        {.code = BPF_ALU | BPF_MOV | BPF_K, .imm = (int32_t)(cgroup >> 32)},
        store,
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = TC_ACT_UNSPEC},
        {.code = BPF_JMP | BPF_EXIT},
    };

    code[1].off = offsetof(struct __sk_buff, cb[0]);
    code[3].off = offsetof(struct __sk_buff, cb[1]);
    int fd = bpf_prog_load(BPF_PROG_TYPE_SCHED_CLS, "bailey_stamp", "Dual MIT/GPL", code,
                           COUNT(code), NULL);
    return fd < 0 ? fail_errno("the kernel does not load tc programs") : fd;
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
