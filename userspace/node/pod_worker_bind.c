/* From a container that the hook or the runtime shows, to the rules in force on it and its pod. */
#include "base/text.h"
#include "enforce/packet_filter.h"
#include "ipc/message.h"
#include "node/paths.h"
#include "node/pod_worker.h"
#include "node/record.h"

/* A task may be in the middle of a fork when the rules come into force. */
#define FORK_MICROSECONDS 1000000

#define RETRY_MILLISECONDS 30000

#define FILE_FLAGS (BLY_BIND_FILES | BLY_BIND_FROM_EXEC | BLY_BIND_MEMORY_FILES_RUN)

struct bound_cgroup *pod_worker_find(const struct pod_worker *worker, const char *id)
{
    LIST_EACH (bound_cgroup, &worker->containers)
        if (text_is(bound_cgroup->id, id))
            return bound_cgroup;
    return NULL;
}

static bool has_gateway(const struct bound_cgroup *bound_cgroup, const struct container_info *info)
{
    return container_needs_gateway(&bound_cgroup->policy) && !info->container.no_gateway;
}

/*
 * Each step leaves the pod no more open than before or after. Lookups pass the cgroup programs only
 * once the link would take them to the gateway, and another release lets go only at the end.
 */
static int enforce_network(struct pod_worker *worker, const struct container_info *info,
                           struct bound_cgroup *pod)
{
    bool steered = has_gateway(pod, info), own_stack = info->container.own_stack;
    struct binding *binding = &pod->bound.binding;
    struct bly_binding terms = {.flags = (pod->bound.planned.flags & ~FILE_FLAGS) |
                                         (own_stack ? BLY_BIND_OWN_STACK : 0),
                                .steered_link = info->links.index[0]};
    bool wired = worker->pod && worker->network_id == info->network_id &&
                 (worker->pod->bound.binding.entry.flags & BLY_BIND_STEERED);

    terms.flags |= steered && wired ? BLY_BIND_STEERED : 0;
    TRY(bound_cgroup_bind(pod, worker->pod, info->pod_cgroup, terms));
    TRY(programs_replace_net(&worker->machine.programs, info->pod_cgroup));
    if (steered || own_stack)
        TRY(pod_links_put(&info->links, binding));
    else if (!info->container.host_network)
        TRY(pod_links_take_off(&info->links));
    binding->entry.flags |= steered ? BLY_BIND_STEERED : 0;
    TRY(binding_arm(binding));
    return pins_release(&worker->machine.state, pod->cgroup, false);
}

static int bind_pod(struct pod_worker *worker, const struct container_info *info)
{
    SCOPED(bound_cgroup_free) struct bound_cgroup *pod = NULL;
    struct container whole = info->container;

    if (worker->pod && worker->pod->generation == worker->generation &&
        worker->network_id == info->network_id)
        return 0;
    TRY(bound_cgroup_new(worker, &pod));
    pod->id = worker->uid;
    pod->policy.sections &= SECTION_NET;
    /* What cannot be held is in each container's own plan. */
    whole.lenient = true;
    TRY(container_plan(&pod->policy, &whole, &worker->machine.host, &pod->bound.planned));
    TRY(bound_cgroup_watch(pod, info->pod_cgroup));
    TRY(pod_record_write(worker->folder, info));
    TRY(enforce_network(worker, info, pod));
    if (worker->network_id != info->network_id)
        pod_worker_stop_gateway(worker);
    fd_close(&worker->network);
    worker->links = info->links;
    worker->links.network = worker->network = fcntl(info->network, F_DUPFD_CLOEXEC, 0);
    worker->network_id = info->network_id;
    bound_cgroup_free(&worker->pod);
    worker->pod = TAKE(pod);
    worker->gateway_is_current = false;
    return 0;
}

struct filter_survey {
    struct pod_worker *worker;
    struct container_info *info;
    struct arena *arena;
    struct packet_filter packet_filter;
};

static int survey_packet_filter(void *context)
{
    struct filter_survey *filtering = context;
    struct container *container = &filtering->info->container;

    if (container->host_network) {
        container->open_link = "it is on the host's network";
        return 0;
    }
    TRY(packet_filter_survey(filtering->arena, filtering->info->network,
                             &filtering->packet_filter));
    container->open_link = filtering->packet_filter.open_link;
    filtering->packet_filter.of_pod = true;
    return 0;
}

static int apply_packet_filter(void *context)
{
    const struct filter_survey *filtering = context;

    return packet_filter_apply(&filtering->packet_filter, &filtering->worker->machine.programs);
}

/* A pod must not opt out, by its annotation or by its capabilities. */
static int check_standing(const struct pod_worker *worker, const struct bound_cgroup *bound_cgroup,
                          const struct container *container)
{
    const char *refusal = json_member(worker->assignment, "refusal");

    if (refusal)
        return fail(EPERM, "%s", refusal);
    if (container_is_privileged(&bound_cgroup->policy, container) &&
        !json_flag(worker->assignment, "privileged"))
        return fail(EPERM,
                    "it could go round the policy; it must not be privileged, or add SYS_ADMIN, "
                    "NET_ADMIN, SYS_PTRACE, SYS_MODULE, SYS_RAWIO or BPF");
    return 0;
}

static int bind_files(struct pod_worker *worker, const struct container_info *info,
                      struct bound_cgroup *bound_cgroup, struct bound_cgroup *old, bool running)
{
    uint32_t flags = bound_cgroup->bound.planned.flags & (FILE_FLAGS | BLY_BIND_AUDITS);

    /* Under gVisor the cgroup is the pod's own. */
    if (info->container.own_kernel)
        return 0;
    if (flags & BLY_BIND_FILES)
        TRY(bound_cgroup_bind(
            bound_cgroup, old, info->cgroup,
            (struct bly_binding){.flags = flags,
                                 .runtime_mounts = info->runtime_mounts,
                                 .entered_before =
                                     running ? (clock_microseconds() + FORK_MICROSECONDS) * 1000
                                             : 0}));
    return pins_release(&worker->machine.state, bound_cgroup->cgroup, !(flags & BLY_BIND_FILES));
}

static void note_limits(struct pod_worker *worker, struct bound_cgroup *bound_cgroup,
                        const struct container *container)
{
    if (check_standing(worker, bound_cgroup, container) < 0) {
        bound_cgroup->status = STATUS_UNSUPPORTED;
        pod_worker_note(worker, bound_cgroup, NULL, "unsupported", NULL, error_message());
    }
    VEC_EACH (assessed, &bound_cgroup->bound.planned.plan.statuses) {
        if (!assessed->limit || text_is(assessed->key, "mode"))
            continue;
        bound_cgroup->status =
            assessed->status > bound_cgroup->status ? assessed->status : bound_cgroup->status;
        pod_worker_note(worker, bound_cgroup, NULL, status_name(assessed->status),
                        assessed->origin.label, assessed->limit);
    }
}

static void admit(struct pod_worker *worker, struct bound_cgroup *bound_cgroup,
                  struct bound_cgroup *old, const char *how)
{
    if (old) {
        TAILQ_REMOVE(&worker->containers, old, siblings);
        bound_cgroup_free(&old);
    }
    TAILQ_INSERT_TAIL(&worker->containers, bound_cgroup, siblings);
    pod_worker_note(worker, bound_cgroup, how, "running", NULL, NULL);
}

/* For one that runs whatever happens, a part that fails must not keep the others from holding. */
static int try_part(struct pod_worker *worker, struct bind_job *job, int result)
{
    if (result >= 0 || !job->info.container.lenient)
        return result;
    pod_worker_complain(worker, job->bound_cgroup);
    job->incomplete = true;
    return 0;
}

int pod_worker_bind_network(struct pod_worker *worker, struct bind_job *job)
{
    struct container_info *info = &job->info;
    struct container *container = &info->container;

    TRY(bound_cgroup_new(worker, &job->bound_cgroup));
    struct bound_cgroup *bound_cgroup = job->bound_cgroup;
    struct filter_survey filtering = {worker, info, &bound_cgroup->arena, {0}};
    TRY(inspect(&bound_cgroup->arena, worker->machine.hierarchy.mount, worker->uid, job->request,
                info));
    bound_cgroup->id = container->id;
    bound_cgroup->name = info->name;
    container->lenient = !info->rootfs || policy_audits(&bound_cgroup->policy);
    TRY(container->lenient ? try_part(worker, job, bind_pod(worker, info))
                           : check_standing(worker, bound_cgroup, container));
    if (!container->own_kernel && container_needs_tc(container, &worker->machine.host))
        TRY(try_part(worker, job, in_host_network(survey_packet_filter, &filtering)));
    TRY(container_plan(&bound_cgroup->policy, container, &worker->machine.host,
                       &bound_cgroup->bound.planned));
    if (!container->lenient)
        TRY(bind_pod(worker, info));
    if (filtering.packet_filter.of_pod)
        TRY(try_part(worker, job, in_host_network(apply_packet_filter, &filtering)));
    if (!container->lenient)
        TRY(pod_worker_tend_gateway(worker));
    return bound_cgroup_watch(bound_cgroup, info->cgroup);
}

/* Its plan still has the table that was made with no root. */
static int note_unresolved(struct bound_cgroup *bound_cgroup)
{
    struct rule_status assessed = {.origin = {LAYER_BASELINE, "baseline:unresolved"},
                                   .key = "files",
                                   .status = STATUS_PARTIAL};

    NEED(assessed.limit = arena_printf(
             &bound_cgroup->arena,
             "its file rules cannot be resolved (%s), so every file is denied", error_message()));
    bound_cgroup->retry_at = clock_milliseconds() + RETRY_MILLISECONDS;
    return VEC_PUSH(&bound_cgroup->arena, &bound_cgroup->bound.planned.plan.statuses, assessed);
}

int pod_worker_bind_files(struct pod_worker *worker, struct bind_job *job, int resolved)
{
    struct container_info *info = &job->info;
    struct bound_cgroup *bound_cgroup = job->bound_cgroup,
                        *old = pod_worker_find(worker, bound_cgroup->id);
    bool running = !info->rootfs;
    bool late = running && !old && !pod_record_has(worker->folder, bound_cgroup->id);

    if (resolved < 0 && !info->container.lenient)
        return resolved;
    if (resolved < 0 && old && old->retry_at && old->generation == bound_cgroup->generation) {
        old->retry_at = clock_milliseconds() + RETRY_MILLISECONDS;
        return 0;
    }
    if (resolved < 0)
        TRY(note_unresolved(bound_cgroup));
    if (container_has_ended(&bound_cgroup->bound))
        return fail(ESRCH, "it has ended");
    TRY(bind_files(worker, info, bound_cgroup, old, running));
    pod_record_add(worker->folder, bound_cgroup->id);
    if (late)
        pod_worker_count(worker, bound_cgroup->name, "late");
    admit(worker, TAKE(job->bound_cgroup), old,
          !running ? "bind"
          : old    ? "update"
          : late   ? "bind-late"
                   : "adopt");
    note_limits(worker, bound_cgroup, &info->container);
    int result = pod_worker_tend_gateway(worker) ?: pod_worker_equip(worker, info, bound_cgroup);
    /* The next sync tries again, unless a retry is due anyway. */
    bound_cgroup->generation -= !bound_cgroup->retry_at && (result < 0 || job->incomplete);
    return result;
}
