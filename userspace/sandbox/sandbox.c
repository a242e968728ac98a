#include "sandbox/sandbox.h"

#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "enforce/link_guard.h"
#include "policy/compile/explain.h"
#include "sandbox/folders.h"
#include "sandbox/oom.h"
#include "sandbox/substrate/substrate.h"
#include "sandbox/transfer.h"

/* After the sandbox's id, in the name of its gateway's cgroup. */
#define GATEWAY_SUFFIX "-gateway"

int sandbox_init(struct sandbox *sandbox, const struct event_sink *sink)
{
    *sandbox = (struct sandbox){
        .sink = sink,
        .cgroup = CGROUP_NONE,
        .gateway_cgroup = CGROUP_NONE,
        .init = {.pidfd = -1, .channel = -1, .workspace = -1, .console = -1},
        .usage = {-1, -1, -1, -1, -1},
    };
    network_init(&sandbox->network, sandbox->id, sink);
    return identity_new_id(sandbox->id);
}

void sandbox_announce(const struct sandbox *sandbox, const char *state)
{
    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                    .verdict = VERDICT_ALLOW,
                                                    .target = state,
                                                    .rule = "baseline:lifetime"});
}

void sandbox_report_not_run(const struct plan *plan, const struct event_sink *sink,
                            const char *path, uint16_t rule)
{
    SCOPED_ARENA scratch = {0};

    event_emit(sink, &(struct audit_event){
                         .kind = EVENT_EXEC,
                         .verdict = VERDICT_DENY,
                         .operation = "exec",
                         .target = path,
                         .rule = explain_rule(plan->policy, rule),
                         .remedy = explain_remedy(&scratch, plan->policy, rule, "--exec", path)});
}

static int make_cgroup(struct sandbox *sandbox, const char *suffix, struct cgroup *out)
{
    const struct plan *plan = sandbox->plan;
    const char *name = arena_printf(plan->arena, "%s%s", sandbox->id, suffix);

    NEED(name);
    TRY(cgroup_name(plan->arena, sandbox->shared ?: &sandbox->machine->hierarchy, name,
                    &plan->limits, out));
    ARRAY_EACH (path, out->paths)
        if (*path)
            TRY(record_add(&sandbox->record, ENTRY_CGROUP, *path));
    return cgroup_create(out, NULL);
}

int sandbox_launch_gateway(struct sandbox *sandbox)
{
    if (sandbox->shared && !sandbox->network.cgroup) {
        cgroup_close(&sandbox->gateway_cgroup);
        TRY(make_cgroup(sandbox, GATEWAY_SUFFIX, &sandbox->gateway_cgroup));
        sandbox->network.cgroup = &sandbox->gateway_cgroup;
    }
    return network_start(&sandbox->network, sandbox->plan);
}

static int prepare_host(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;

    TRY(folders_prepare(plan, &sandbox->record));
    VEC_EACH (path, &plan->watched)
        TRY(record_add(&sandbox->record, ENTRY_WATCHED, *path));
    return make_cgroup(sandbox, "", &sandbox->cgroup);
}

static int prepare_binding(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    uint32_t flags = BLY_BIND_NET | BLY_BIND_STEERED | (plan->host->bpf_lsm ? BLY_BIND_FILES : 0) |
                     (plan->memory_files_run ? BLY_BIND_MEMORY_FILES_RUN : 0) |
                     (policy_audits(plan->policy) ? BLY_BIND_AUDITS : 0) |
                     (sandbox->report_allowed ? BLY_BIND_REPORT_ALLOWED : 0);

    TRY(binding_prepare(&sandbox->machine->programs, sandbox->cgroup.fds[CGROUP_UNIFIED],
                        &plan->table, flags, &sandbox->binding));
    sandbox->binding.entry.first_baseline_rule = policy_first_baseline_rule(plan->policy);
    pins_unlock(&sandbox->machine->state);
    return kernel_events_open(&sandbox->events, &sandbox->binding, plan->policy, sandbox->sink);
}

/* The cgroup programs never see the packets of a network stack in user space. */
static int guard_link(const struct sandbox *sandbox, const char *link,
                      int (*guard)(const struct binding *, int, const char *))
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", sandbox->init.pid);
    SCOPED_FD inside = open(path, O_RDONLY | O_CLOEXEC);
    if (inside < 0)
        return fail_errno("cannot open the sandbox's network namespace");
    return guard(&sandbox->binding, inside, link);
}

/* If the init fails meanwhile, its own message says more than the missing namespace does. */
static int attach_early(struct sandbox *sandbox, const struct substrate *substrate)
{
    int result = network_attach(&sandbox->network, sandbox->init.pid);

    TRY(substrate->await(sandbox));
    return result;
}

static const struct substrate *substrate_of(const struct plan *plan)
{
    static const struct substrate *const substrates[SUBSTRATE_COUNT] = {
        &native_substrate, &runc_substrate, &gvisor_substrate};

    return substrates[policy_substrate(plan->policy)];
}

static int offer_to_oom_killer(const struct sandbox *sandbox)
{
    SCOPED_ARENA arena = {0};
    process_list all = {0};

    TRY(cgroup_list_processes(&arena, &sandbox->cgroup, &all));
    VEC_EACH (process, &all)
        oom_kill_first(*process);
    return 0;
}

int sandbox_create(struct sandbox *sandbox, struct plan *plan, struct machine *machine)
{
    const struct substrate *substrate = substrate_of(plan);

    sandbox->plan = plan;
    sandbox->machine = machine;
    sandbox->identity = identity_choose(plan->caller, sandbox->id);
    sandbox_announce(sandbox, "provisioning");
    TRY(record_open(plan->arena, machine->state.fd, sandbox->id, &sandbox->record));
    if (policy_needs_gateway(plan->policy))
        TRY(sandbox_launch_gateway(sandbox));
    else
        network_defer(&sandbox->network);
    TRY(prepare_host(sandbox));
    TRY(substrate->launch(sandbox));
    /* The binding is prepared while the init sets itself up, and armed before any command. */
    if (plan->host->bpf_net)
        TRY(prepare_binding(sandbox));
    if (sandbox->network.started && substrate->attaches_early)
        TRY(attach_early(sandbox, substrate));
    else
        TRY(substrate->await(sandbox));
    if (plan->host->bpf_net && substrate->link)
        TRY(guard_link(sandbox, substrate->link, binding_guard_link));
    if (plan->host->bpf_net)
        TRY(binding_arm(&sandbox->binding));
    if (sandbox->network.started && !substrate->attaches_early)
        TRY(network_attach(&sandbox->network, sandbox->init.pid));
    if (sandbox->shared)
        TRY(offer_to_oom_killer(sandbox));
    sandbox_announce(sandbox, "running");
    return 0;
}

/* The new cgroup is bound while it is empty, and the old one until it is. */
static int rebind(struct sandbox *sandbox, const struct binding *old)
{
    const char *link = substrate_of(sandbox->plan)->link;
    struct binding *binding = &sandbox->binding;

    TRY(binding_prepare(old->programs, sandbox->cgroup.fds[CGROUP_UNIFIED], &sandbox->plan->table,
                        old->entry.flags, binding));
    struct bly_binding terms = old->entry;
    terms.cgroup = binding->entry.cgroup;
    terms.layout = binding->entry.layout;
    binding->entry = terms;
    TRY(kernel_events_open(&sandbox->events, binding, sandbox->plan->policy, sandbox->sink));
    TRY(binding_arm(binding));
    return link ? guard_link(sandbox, link, binding_take_link) : 0;
}

static int remove_cgroup(const struct cgroup *cgroup)
{
    ARRAY_EACH (path, cgroup->paths)
        if (*path)
            TRY(cgroup_remove(*path));
    return 0;
}

static int move_gateway(struct sandbox *sandbox)
{
    SCOPED(cgroup_close) struct cgroup old = sandbox->gateway_cgroup;

    sandbox->gateway_cgroup = CGROUP_NONE;
    TRY(make_cgroup(sandbox, GATEWAY_SUFFIX, &sandbox->gateway_cgroup));
    TRY(cgroup_move_all(&old, &sandbox->gateway_cgroup, &(struct limits){0}));
    return remove_cgroup(&old);
}

/* A cgroup cannot change its parent, so the sandbox gets a new one, with the same rules. */
int sandbox_move(struct sandbox *sandbox, const struct hierarchy *shared)
{
    SCOPED(cgroup_close) struct cgroup old = sandbox->cgroup;
    struct binding old_binding = sandbox->binding;

    while (kernel_events_read(&sandbox->events))
        ;
    kernel_events_close(&sandbox->events);
    sandbox->binding = (struct binding){.ring = -1};
    sandbox->cgroup = CGROUP_NONE;
    sandbox->shared = shared;
    int result = make_cgroup(sandbox, "", &sandbox->cgroup);
    if (result == 0 && old_binding.programs)
        result = rebind(sandbox, &old_binding);
    if (result == 0)
        result = cgroup_move_all(&old, &sandbox->cgroup, &sandbox->plan->limits);
    if (result < 0)
        sandbox_stop(sandbox);
    int released = binding_release(&old_binding);
    TRY(result);
    TRY(released);
    TRY(remove_cgroup(&old));
    return sandbox->network.cgroup ? move_gateway(sandbox) : 0;
}

int sandbox_claim(struct sandbox *sandbox, const struct task_inputs *claim)
{
    if (sandbox->network.started) {
        TRY(network_bind_secrets(&sandbox->network));
        TRY(network_set_rules(&sandbox->network, &sandbox->plan->egress));
    }
    return claim->input ? transfer_in(sandbox, claim->input) : 0;
}

void sandbox_stop(struct sandbox *sandbox)
{
    struct init_process *init = &sandbox->init;
    struct rusage used = {0};

    if (init->pid <= 0)
        return;
    /* The first process of a namespace can be reaped only when all the others are gone. */
    pidfd_send_signal(init->pidfd, SIGKILL, NULL, 0);
    TEMP_FAILURE_RETRY(wait4(init->pid, NULL, 0, &used));
    init->pid = 0;
    while (kernel_events_read(&sandbox->events))
        ;
    sandbox->lost_events += binding_lost_events(&sandbox->binding) + sandbox->events.lost;
    sandbox->usage = cgroup_usage(&sandbox->cgroup);
    /* The cgroup's count includes the runtime's own threads. */
    if (policy_substrate(sandbox->plan->policy) != SUBSTRATE_NATIVE)
        sandbox->usage.peak_pids = -1;
    if (sandbox->usage.cpu_time < 0)
        sandbox->usage.cpu_time = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 +
                                  used.ru_utime.tv_usec + used.ru_stime.tv_usec;
    if (sandbox->usage.peak_memory < 0)
        sandbox->usage.peak_memory = used.ru_maxrss * 1024;
}

int sandbox_destroy(struct sandbox *sandbox)
{
    /* The kernel takes the namespaces down while the gateway ends. gVisor may hold unsent bytes. */
    if (sandbox->init.pid > 0 && policy_substrate(sandbox->plan->policy) != SUBSTRATE_GVISOR)
        pidfd_send_signal(sandbox->init.pidfd, SIGKILL, NULL, 0);
    int revoked = network_stop(&sandbox->network);

    sandbox->lost_events += sandbox->network.lost_events;
    if (sandbox->plan)
        sandbox_announce(sandbox, "teardown");
    sandbox_stop(sandbox);
    fd_close(&sandbox->init.pidfd);
    fd_close(&sandbox->init.channel);
    fd_close(&sandbox->init.workspace);
    fd_close(&sandbox->init.console);
    kernel_events_close(&sandbox->events);
    int released = binding_release(&sandbox->binding);
    cgroup_close(&sandbox->cgroup);
    cgroup_close(&sandbox->gateway_cgroup);
    TRY(record_undo(&sandbox->record));
    /* A run that has ended may have left its folders to this one. */
    if (sandbox->record.locked.count)
        TRY(sandboxes_sweep(sandbox->machine));
    return released < 0 ? released : revoked;
}

int sandboxes_sweep(const struct machine *machine)
{
    if (records_sweep(machine->state.fd) == 0 || !machine->caller->privileged ||
        !machine->hierarchy.mount)
        return 0;
    return pins_collect(&machine->state, &machine->hierarchy);
}
