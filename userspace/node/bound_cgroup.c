#include "enforce/cgroup.h"
#include "ipc/packet.h"
#include "node/config.h"
#include "node/pod_worker.h"

#define START_MILLISECONDS 120000

static void deliver(void *context, const struct event *event)
{
    struct tenant *tenant = context;

    minder_deliver(tenant->minder, tenant, event);
}

int tenant_new(struct minder *minder, struct tenant **out)
{
    SCOPED(tenant_free) struct tenant *tenant = malloc(sizeof(*tenant));

    NEED(tenant);
    *tenant =
        (struct tenant){.policy.arena = &tenant->arena,
                        .generation = minder->generation,
                        .expected_until = clock_milliseconds() + START_MILLISECONDS,
                        .bound = {.machine = &minder->machine, .binding.ring = -1, .presence = -1},
                        .sink = {deliver, tenant},
                        .minder = minder};
    TRY(config_policy(json_object_get(minder->assignment, "rules"),
                      json_flag(minder->assignment, "audits"), &tenant->policy));
    *out = TAKE(tenant);
    return 0;
}

/* A binding that it has stays in force. */
void tenant_free(struct tenant **tenant)
{
    if (!*tenant)
        return;
    kernel_events_close(&(*tenant)->bound.events);
    fd_close(&(*tenant)->bound.binding.ring);
    fd_close(&(*tenant)->bound.presence);
    arena_free(&(*tenant)->arena);
    free(TAKE(*tenant));
}

int tenant_watch(struct tenant *tenant, int cgroup)
{
    TRY(cgroup_id(cgroup, &tenant->cgroup));
    tenant->bound.presence = openat(cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    return tenant->bound.presence < 0 ? fail_errno("cannot watch its cgroup") : 0;
}

static void retire(struct minder *minder, struct bound_container *old)
{
    while (kernel_events_read(&old->events))
        continue;
    minder->lost += old->events.lost + binding_lost_events(&old->binding);
    kernel_events_close(&old->events);
    binding_retire(&old->binding);
}

static int supersede(struct tenant *tenant, struct bound_container *old, struct bly_binding terms)
{
    struct binding before = old->binding;

    /* The marks of the tasks that have entered since it was first bound still stand. */
    terms.entered_before = before.entry.entered_before;
    terms.layout = before.entry.layout;
    before.entry = terms;
    TRY(binding_supersede(&before, &tenant->bound.planned.plan.table, &tenant->bound.binding));
    retire(tenant->minder, old);
    return 0;
}

/* What was denied while there was no minder is still in the ring. */
static int take_over(struct tenant *tenant, struct bly_binding terms)
{
    struct bound_container left = {0};

    TRY(binding_adopt(&tenant->minder->machine.programs, terms.cgroup, &left.binding));
    int result = kernel_events_open(&left.events, &left.binding, &tenant->policy, &tenant->sink);
    if (result == 0)
        result = supersede(tenant, &left, terms);
    kernel_events_close(&left.events);
    fd_close(&left.binding.ring);
    return result;
}

static int bind_locked(struct tenant *tenant, struct tenant *old, int cgroup,
                       struct bly_binding terms)
{
    const struct programs *programs = &tenant->minder->machine.programs;
    struct binding *binding = &tenant->bound.binding;

    if (old && old->cgroup == terms.cgroup && binding_has_slot(&old->bound.binding))
        return supersede(tenant, &old->bound, terms);
    if (binding_exists(programs, terms.cgroup))
        return take_over(tenant, terms);
    /* With no flags it attaches nothing, which would refuse a running pod's traffic until armed. */
    TRY(binding_prepare(programs, cgroup, &tenant->bound.planned.plan.table, 0, binding));
    terms.layout = binding->entry.layout;
    binding->entry = terms;
    int result = binding_arm_first(binding);
    if (result < 0)
        binding_retire(binding);
    return result;
}

int tenant_bind(struct tenant *tenant, struct tenant *old, int cgroup, struct bly_binding terms)
{
    const struct state *state = &tenant->minder->machine.state;

    terms.cgroup = tenant->cgroup;
    terms.flags |= BLY_BIND_REPORT_ALLOWED;
    TRY(pins_lock(state));
    int result = bind_locked(tenant, old, cgroup, terms);
    pins_unlock(state);
    TRY(result);
    return kernel_events_open(&tenant->bound.events, &tenant->bound.binding, &tenant->policy,
                              &tenant->sink);
}

bool tenant_tend(struct tenant *tenant)
{
    uint64_t lost = 0;

    if (!tenant->bound.binding.programs)
        return !container_has_ended(&tenant->bound);
    int result = container_tend(&tenant->bound, &lost);
    tenant->minder->lost += lost;
    return result != 0 && tenant->bound.binding.programs;
}
