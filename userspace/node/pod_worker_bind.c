/* From a container that the hook or the runtime shows, to the rules in force on it and its pod. */
#include "base/text.h"
#include "enforce/packet_filter.h"
#include "ipc/packet.h"
#include "node/paths.h"
#include "node/pod_worker.h"
#include "node/record.h"

/* A task may be in the middle of a fork when the rules come into force. */
#define FORK_MICROSECONDS 1000000

#define RETRY_MILLISECONDS 30000

#define FILE_FLAGS (BLY_BIND_FILES | BLY_BIND_FROM_EXEC | BLY_BIND_MEMORY_FILES_RUN)

struct tenant *minder_find(const struct minder *minder, const char *id)
{
    LIST_EACH (tenant, &minder->containers)
        if (text_is(tenant->id, id))
            return tenant;
    return NULL;
}

static bool has_gateway(const struct tenant *tenant, const struct sighting *sighting)
{
    return container_needs_gateway(&tenant->policy) && !sighting->container.no_gateway;
}

/*
 * Each step leaves the pod no more open than before or after. Lookups pass the cgroup programs only
 * once the link would take them to the gateway, and another release lets go only at the end.
 */
static int enforce_network(struct minder *minder, const struct sighting *sighting,
                           struct tenant *pod)
{
    bool steered = has_gateway(pod, sighting), own_stack = sighting->container.own_stack;
    struct binding *binding = &pod->bound.binding;
    struct bly_binding terms = {.flags = (pod->bound.planned.flags & ~FILE_FLAGS) |
                                         (own_stack ? BLY_BIND_OWN_STACK : 0),
                                .steered_link = sighting->links.index[0]};
    bool wired = minder->pod && minder->network_id == sighting->network_id &&
                 (minder->pod->bound.binding.entry.flags & BLY_BIND_STEERED);

    terms.flags |= steered && wired ? BLY_BIND_STEERED : 0;
    TRY(tenant_bind(pod, minder->pod, sighting->pod_cgroup, terms));
    TRY(programs_replace_net(&minder->machine.programs, sighting->pod_cgroup));
    if (steered || own_stack)
        TRY(pod_links_put(&sighting->links, binding));
    else if (!sighting->container.host_network)
        TRY(pod_links_take_off(&sighting->links));
    binding->entry.flags |= steered ? BLY_BIND_STEERED : 0;
    TRY(binding_arm(binding));
    return pins_release(&minder->machine.state, pod->cgroup, false);
}

static int bind_pod(struct minder *minder, const struct sighting *sighting)
{
    SCOPED(tenant_free) struct tenant *pod = NULL;
    struct container whole = sighting->container;

    if (minder->pod && minder->pod->generation == minder->generation &&
        minder->network_id == sighting->network_id)
        return 0;
    TRY(tenant_new(minder, &pod));
    pod->id = minder->uid;
    pod->policy.sections &= SECTION_NET;
    /* What cannot be held is in each container's own plan. */
    whole.lenient = true;
    TRY(container_plan(&pod->policy, &whole, &minder->machine.host, &pod->bound.planned));
    TRY(tenant_watch(pod, sighting->pod_cgroup));
    TRY(pod_record_write(minder->folder, sighting));
    TRY(enforce_network(minder, sighting, pod));
    if (minder->network_id != sighting->network_id)
        minder_stop_gateway(minder);
    fd_close(&minder->network);
    minder->links = sighting->links;
    minder->links.network = minder->network = fcntl(sighting->network, F_DUPFD_CLOEXEC, 0);
    minder->network_id = sighting->network_id;
    tenant_free(&minder->pod);
    minder->pod = TAKE(pod);
    minder->gateway.plan = NULL;
    return 0;
}

struct sealing {
    struct minder *minder;
    struct sighting *sighting;
    struct arena *arena;
    struct seal seal;
};

static int survey_seal(void *context)
{
    struct sealing *sealing = context;
    struct container *container = &sealing->sighting->container;

    if (container->host_network) {
        container->open_link = "it is on the host's network";
        return 0;
    }
    TRY(seal_survey(sealing->arena, sealing->sighting->network, &sealing->seal));
    container->open_link = sealing->seal.open_link;
    sealing->seal.of_pod = true;
    return 0;
}

static int apply_seal(void *context)
{
    const struct sealing *sealing = context;

    return seal_apply(&sealing->seal, &sealing->minder->machine.programs);
}

/* A pod must not opt out, by its annotation or by its capabilities. */
static int check_standing(const struct minder *minder, const struct tenant *tenant,
                          const struct container *container)
{
    const char *refusal = json_member(minder->assignment, "refusal");

    if (refusal)
        return fail(EPERM, "%s", refusal);
    if (container_is_privileged(&tenant->policy, container) &&
        !json_flag(minder->assignment, "privileged"))
        return fail(EPERM,
                    "it could go round the policy; it must not be privileged, or add SYS_ADMIN, "
                    "NET_ADMIN, SYS_PTRACE, SYS_MODULE, SYS_RAWIO or BPF");
    return 0;
}

static int bind_files(struct minder *minder, const struct sighting *sighting, struct tenant *tenant,
                      struct tenant *old, bool running)
{
    uint32_t flags = tenant->bound.planned.flags & (FILE_FLAGS | BLY_BIND_AUDITS);

    /* Under gVisor the cgroup is the pod's own. */
    if (sighting->container.own_kernel)
        return 0;
    if (flags & BLY_BIND_FILES)
        TRY(tenant_bind(tenant, old, sighting->cgroup,
                        (struct bly_binding){
                            .flags = flags,
                            .runtime_mounts = sighting->runtime_mounts,
                            .entered_before =
                                running ? (clock_microseconds() + FORK_MICROSECONDS) * 1000 : 0}));
    return pins_release(&minder->machine.state, tenant->cgroup, !(flags & BLY_BIND_FILES));
}

static void note_limits(struct minder *minder, struct tenant *tenant,
                        const struct container *container)
{
    if (check_standing(minder, tenant, container) < 0) {
        tenant->status = STATUS_UNSUPPORTED;
        minder_note(minder, tenant, NULL, "unsupported", NULL, error_message());
    }
    VEC_EACH (hold, &tenant->bound.planned.plan.holds) {
        if (!hold->limit || text_is(hold->key, "mode"))
            continue;
        tenant->status = hold->status > tenant->status ? hold->status : tenant->status;
        minder_note(minder, tenant, NULL, status_name(hold->status), hold->origin.label,
                    hold->limit);
    }
}

static void admit(struct minder *minder, struct tenant *tenant, struct tenant *old, const char *how)
{
    if (old) {
        TAILQ_REMOVE(&minder->containers, old, siblings);
        tenant_free(&old);
    }
    TAILQ_INSERT_TAIL(&minder->containers, tenant, siblings);
    minder_note(minder, tenant, how, "running", NULL, NULL);
}

/* For one that runs whatever happens, a part that fails must not keep the others from holding. */
static int try_part(struct minder *minder, struct bind_job *job, int result)
{
    if (result >= 0 || !job->sighting.container.lenient)
        return result;
    minder_complain(minder, job->tenant);
    job->incomplete = true;
    return 0;
}

int minder_bind_network(struct minder *minder, struct bind_job *job)
{
    struct sighting *sighting = &job->sighting;
    struct container *container = &sighting->container;

    TRY(tenant_new(minder, &job->tenant));
    struct tenant *tenant = job->tenant;
    struct sealing sealing = {minder, sighting, &tenant->arena, {0}};
    TRY(inspect(&tenant->arena, minder->machine.hierarchy.mount, minder->uid, job->request,
                sighting));
    tenant->id = container->id;
    tenant->name = sighting->name;
    container->lenient = !sighting->rootfs || policy_audits(&tenant->policy);
    TRY(container->lenient ? try_part(minder, job, bind_pod(minder, sighting))
                           : check_standing(minder, tenant, container));
    if (!container->own_kernel && container_needs_tc(container, &minder->machine.host))
        TRY(try_part(minder, job, in_host_network(survey_seal, &sealing)));
    TRY(container_plan(&tenant->policy, container, &minder->machine.host, &tenant->bound.planned));
    if (!container->lenient)
        TRY(bind_pod(minder, sighting));
    if (sealing.seal.of_pod)
        TRY(try_part(minder, job, in_host_network(apply_seal, &sealing)));
    if (!container->lenient)
        TRY(minder_tend_gateway(minder));
    return tenant_watch(tenant, sighting->cgroup);
}

/* Its plan still has the table that was made with no root. */
static int note_unresolved(struct tenant *tenant)
{
    struct hold hold = {.origin = {LAYER_BASELINE, "baseline:unresolved"},
                        .key = "files",
                        .status = STATUS_PARTIAL};

    NEED(hold.limit = arena_printf(
             &tenant->arena, "its file rules cannot be resolved (%s), so every file is denied",
             error_message()));
    tenant->retry_at = clock_milliseconds() + RETRY_MILLISECONDS;
    return VEC_PUSH(&tenant->arena, &tenant->bound.planned.plan.holds, hold);
}

int minder_bind_files(struct minder *minder, struct bind_job *job, int resolved)
{
    struct sighting *sighting = &job->sighting;
    struct tenant *tenant = job->tenant, *old = minder_find(minder, tenant->id);
    bool running = !sighting->rootfs;
    bool late = running && !old && !pod_record_has(minder->folder, tenant->id);

    if (resolved < 0 && !sighting->container.lenient)
        return resolved;
    if (resolved < 0 && old && old->retry_at && old->generation == tenant->generation) {
        old->retry_at = clock_milliseconds() + RETRY_MILLISECONDS;
        return 0;
    }
    if (resolved < 0)
        TRY(note_unresolved(tenant));
    if (container_has_ended(&tenant->bound))
        return fail(ESRCH, "it has ended");
    TRY(bind_files(minder, sighting, tenant, old, running));
    pod_record_add(minder->folder, tenant->id);
    if (late)
        minder_count(minder, tenant->name, "late");
    admit(minder, TAKE(job->tenant), old,
          !running ? "bind"
          : old    ? "update"
          : late   ? "bind-late"
                   : "adopt");
    note_limits(minder, tenant, &sighting->container);
    int result = minder_tend_gateway(minder) ?: minder_equip(minder, sighting, tenant);
    /* The next sync tries again, unless a retry is due anyway. */
    tenant->generation -= !tenant->retry_at && (result < 0 || job->incomplete);
    return result;
}
