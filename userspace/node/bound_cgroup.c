#include "base/json.h"
#include "node/config.h"
#include "node/pod_worker.h"

#define START_MILLISECONDS 120000

static void deliver(void *context, const struct audit_event *event)
{
    struct bound_cgroup *cgroup = context;

    pod_worker_deliver(cgroup->worker, cgroup, event);
}

int bound_cgroup_new(struct pod_worker *worker, struct bound_cgroup **out)
{
    SCOPED(bound_cgroup_free) struct bound_cgroup *cgroup = malloc(sizeof(*cgroup));

    NEED(cgroup);
    *cgroup = (struct bound_cgroup){.policy.arena = &cgroup->arena,
                                    .generation = worker->generation,
                                    .expected_until = clock_milliseconds() + START_MILLISECONDS,
                                    .bound = BOUND_CONTAINER(.machine = &worker->machine,
                                                             .sink = &cgroup->sink,
                                                             .lost = &worker->lost),
                                    .sink = {deliver, cgroup},
                                    .worker = worker};
    TRY(config_policy(json_object_get(worker->assignment, "rules"),
                      json_flag(worker->assignment, "audits"), &cgroup->policy));
    *out = TAKE(cgroup);
    return 0;
}

void bound_cgroup_free(struct bound_cgroup **cgroup)
{
    if (!*cgroup)
        return;
    bound_container_close(&(*cgroup)->bound);
    arena_free(&(*cgroup)->arena);
    free(TAKE(*cgroup));
}

bool bound_cgroup_tend(struct bound_cgroup *cgroup)
{
    if (!cgroup->bound.binding.programs)
        return !container_has_ended(&cgroup->bound);
    return container_tend(&cgroup->bound) != 0 && cgroup->bound.binding.programs;
}
