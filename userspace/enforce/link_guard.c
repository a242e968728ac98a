#include "enforce/link_guard.h"

#include <bpf/bpf.h>
#include <linux/pkt_cls.h>
#include <net/if.h>

#include "base/fd.h"
#include "enforce/tc.h"

enum {
    PRIORITY_STAMP = 1,
    PRIORITY_GUARD,
};

struct guarding {
    const char *link;
    int stamp;
    const struct binding *binding;
};

/*
 * The guard is loaded once for the host, so a filter of six instructions goes in front of it and
 * says whose link this is. A map from links to cgroups would need cleaning, and this does not.
 */
static int load_stamp(uint64_t cgroup)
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

/* The program is first, so that a link that has one already is not given another's stamp. */
static int attach_stamped(const struct guarding *guarding, unsigned link,
                          enum bpf_tc_attach_point side, enum tc_id program)
{
    TRY(tc_attach(link, side, guarding->binding->programs->tc[program], PRIORITY_GUARD));
    return tc_attach(link, side, guarding->stamp, PRIORITY_STAMP);
}

static int attach(void *context)
{
    const struct guarding *guarding = context;
    unsigned link = if_nametoindex(guarding->link);

    if (!link)
        return fail_errno("cannot find it");
    if (!(guarding->binding->entry.flags & BLY_BIND_CONTAINER))
        return attach_stamped(guarding, link, BPF_TC_INGRESS, TC_GUARD);
    TRY(attach_stamped(guarding, link, BPF_TC_INGRESS, TC_CONTAINER_GUARD));
    return attach_stamped(guarding, link, BPF_TC_EGRESS, TC_CONTAINER_HEAR);
}

int binding_guard_link(const struct binding *binding, int network_namespace, const char *link)
{
    if (!binding->programs)
        return fail(EINVAL, "there is no binding to guard the link %s with", link);
    SCOPED_FD stamp = load_stamp(binding->entry.cgroup);
    TRY(stamp);
    int result = in_network(network_namespace, attach, &(struct guarding){link, stamp, binding});
    return result < 0 ? fail_within(result, "guarding the link %s", link) : 0;
}
