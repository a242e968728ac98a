#include "enforce/link_guard.h"

#include <net/if.h>

#include "base/fd.h"
#include "enforce/tc.h"

struct guarding {
    const char *link;
    int stamp;
    const struct binding *binding;
    bool guarded; /* the link has its programs, and only its stamp changes */
};

/* The program is first, so that a link that has one already is not given another's stamp. */
static int attach_stamped(const struct guarding *guarding, unsigned link,
                          enum bpf_tc_attach_point side, enum tc_id program)
{
    if (!guarding->guarded)
        TRY(tc_attach(link, side, guarding->binding->programs->tc[program], TC_SECOND));
    return tc_put(link, side, guarding->stamp, TC_FIRST);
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

static int guard(const struct binding *binding, int network_namespace, const char *link,
                 bool guarded)
{
    if (!binding->programs)
        return fail(EINVAL, "there is no binding to guard the link %s with", link);
    SCOPED_FD stamp = tc_load_stamp(binding->entry.cgroup);
    TRY(stamp);
    int result =
        in_network(network_namespace, attach, &(struct guarding){link, stamp, binding, guarded});
    return result < 0 ? fail_within(result, "guarding the link %s", link) : 0;
}

int binding_guard_link(const struct binding *binding, int network_namespace, const char *link)
{
    return guard(binding, network_namespace, link, false);
}

int binding_take_link(const struct binding *binding, int network_namespace, const char *link)
{
    return guard(binding, network_namespace, link, true);
}
