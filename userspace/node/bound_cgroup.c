#include "enforce/cgroup.h"
#include "ipc/message.h"
#include "node/config.h"
#include "node/pod_worker.h"

#define START_MILLISECONDS 120000

static void deliver(void *context, const struct audit_event *event)
{
    struct bound_cgroup *bound_cgroup = context;

    pod_worker_deliver(bound_cgroup->worker, bound_cgroup, event);
}

int bound_cgroup_new(struct pod_worker *worker, struct bound_cgroup **out)
{
    SCOPED(bound_cgroup_free) struct bound_cgroup *bound_cgroup = malloc(sizeof(*bound_cgroup));

    NEED(bound_cgroup);
    *bound_cgroup = (struct bound_cgroup){
        .policy.arena = &bound_cgroup->arena,
        .generation = worker->generation,
        .expected_until = clock_milliseconds() + START_MILLISECONDS,
        .bound = {.machine = &worker->machine, .binding.ring = -1, .presence = -1},
        .sink = {deliver, bound_cgroup},
        .worker = worker};
    TRY(config_policy(json_object_get(worker->assignment, "rules"),
                      json_flag(worker->assignment, "audits"), &bound_cgroup->policy));
    *out = TAKE(bound_cgroup);
    return 0;
}

/* A binding that it has stays in force. */
void bound_cgroup_free(struct bound_cgroup **bound_cgroup)
{
    if (!*bound_cgroup)
        return;
    kernel_events_close(&(*bound_cgroup)->bound.events);
    fd_close(&(*bound_cgroup)->bound.binding.ring);
    fd_close(&(*bound_cgroup)->bound.presence);
    arena_free(&(*bound_cgroup)->arena);
    free(TAKE(*bound_cgroup));
}

int bound_cgroup_watch(struct bound_cgroup *bound_cgroup, int cgroup)
{
    TRY(cgroup_id(cgroup, &bound_cgroup->cgroup));
    bound_cgroup->bound.presence = openat(cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    return bound_cgroup->bound.presence < 0 ? fail_errno("cannot watch its cgroup") : 0;
}

static void retire(struct pod_worker *worker, struct bound_container *old)
{
    while (kernel_events_read(&old->events))
        continue;
    worker->lost += old->events.lost + binding_lost_events(&old->binding);
    kernel_events_close(&old->events);
    binding_retire(&old->binding);
}

static int supersede(struct bound_cgroup *bound_cgroup, struct bound_container *old,
                     struct bly_binding terms)
{
    struct binding before = old->binding;

    /* The marks of the tasks that have entered since it was first bound still stand. */
    terms.entered_before = before.entry.entered_before;
    terms.layout = before.entry.layout;
    before.entry = terms;
    TRY(binding_supersede(&before, &bound_cgroup->bound.planned.plan.table,
                          &bound_cgroup->bound.binding));
    retire(bound_cgroup->worker, old);
    return 0;
}

/* What was denied while there was no pod worker is still in the ring. */
static int take_over(struct bound_cgroup *bound_cgroup, struct bly_binding terms)
{
    struct bound_container left = {0};

    TRY(binding_adopt(&bound_cgroup->worker->machine.programs, terms.cgroup, &left.binding));
    int result =
        kernel_events_open(&left.events, &left.binding, &bound_cgroup->policy, &bound_cgroup->sink);
    if (result == 0)
        result = supersede(bound_cgroup, &left, terms);
    kernel_events_close(&left.events);
    fd_close(&left.binding.ring);
    return result;
}

static int bind_locked(struct bound_cgroup *bound_cgroup, struct bound_cgroup *old, int cgroup,
                       struct bly_binding terms)
{
    const struct programs *programs = &bound_cgroup->worker->machine.programs;
    struct binding *binding = &bound_cgroup->bound.binding;

    if (old && old->cgroup == terms.cgroup && binding_has_slot(&old->bound.binding))
        return supersede(bound_cgroup, &old->bound, terms);
    if (binding_exists(programs, terms.cgroup))
        return take_over(bound_cgroup, terms);
    /* With no flags it attaches nothing, which would refuse a running pod's traffic until armed. */
    TRY(binding_prepare(programs, cgroup, &bound_cgroup->bound.planned.plan.table, 0, binding));
    terms.layout = binding->entry.layout;
    binding->entry = terms;
    int result = binding_arm_first(binding);
    if (result < 0)
        binding_retire(binding);
    return result;
}

int bound_cgroup_bind(struct bound_cgroup *bound_cgroup, struct bound_cgroup *old, int cgroup,
                      struct bly_binding terms)
{
    const struct state *state = &bound_cgroup->worker->machine.state;

    terms.cgroup = bound_cgroup->cgroup;
    terms.flags |= BLY_BIND_REPORT_ALLOWED;
    TRY(pins_lock(state));
    int result = bind_locked(bound_cgroup, old, cgroup, terms);
    pins_unlock(state);
    TRY(result);
    return kernel_events_open(&bound_cgroup->bound.events, &bound_cgroup->bound.binding,
                              &bound_cgroup->policy, &bound_cgroup->sink);
}

bool bound_cgroup_tend(struct bound_cgroup *bound_cgroup)
{
    uint64_t lost = 0;

    if (!bound_cgroup->bound.binding.programs)
        return !container_has_ended(&bound_cgroup->bound);
    int result = container_tend(&bound_cgroup->bound, &lost);
    bound_cgroup->worker->lost += lost;
    return result != 0 && bound_cgroup->bound.binding.programs;
}
