#include "sandbox/sandbox.h"

#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/shortage.h"
#include "base/text.h"
#include "enforce/link_guard.h"
#include "sandbox/folders.h"
#include "sandbox/freezer.h"
#include "sandbox/memory.h"
#include "sandbox/reclaim.h"
#include "sandbox/saver.h"
#include "sandbox/substrate/substrate.h"

/* After the sandbox's id, in the name of its gateway's cgroup. */
#define GATEWAY_SUFFIX "-gateway"

int sandbox_init(struct sandbox *sandbox, const struct event_sink *sink)
{
    *sandbox = (struct sandbox){
        .sink = sink,
        .cgroup = CGROUP_NONE,
        .gateway_cgroup = CGROUP_NONE,
        .binding.ring = -1,
        .binder.socket = -1,
        .init = {.pidfd = -1, .channel = -1, .workspace = -1, .home = -1, .console = -1},
        .layers = SANDBOX_LAYERS_NONE,
        .freeze_token = -1,
        .git.helper = HELPER_NONE,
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

void sandbox_tell(const struct event_sink *sink, const char *operation, const char *rule,
                  const char *sentence)
{
    say("%s", sentence);
    event_emit(sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                           .operation = operation,
                                           .target = sentence,
                                           .rule = rule});
}

static int make_cgroup(struct sandbox *sandbox, const char *suffix, struct cgroup *out)
{
    const struct plan *plan = sandbox->plan;
    const char *name = arena_printf(plan->arena, "%s%s", sandbox->id, suffix);

    NEED(name);
    TRY(cgroup_name(plan->arena, sandbox->spec.shared ?: &sandbox->machine.hierarchy, name,
                    &plan->limits, out));
    ARRAY_EACH (path, out->paths)
        if (*path)
            TRY(record_add(&sandbox->record, ENTRY_CGROUP, *path));
    return cgroup_create(out, NULL);
}

static int launch_gateway(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    const struct policy *policy = plan->policy;

    if (sandbox->spec.shared) {
        cgroup_close(&sandbox->gateway_cgroup);
        TRY(make_cgroup(sandbox, GATEWAY_SUFFIX, &sandbox->gateway_cgroup));
    }
    return network_start(&sandbox->network,
                         &(struct gateway_settings){
                             .caller = plan->caller,
                             .secrets = policy->secrets.at,
                             .secret_count = policy->secrets.count,
                             .files = plan->resolved.network,
                             .upload = policy->settings[SETTING_UPLOAD],
                             .opens_tls = egress_opens_tls(&plan->egress) || policy_asks(policy),
                             .ask_time = policy_ask_time(policy),
                             .cgroup = sandbox->spec.shared ? &sandbox->gateway_cgroup : NULL});
}

static int prepare_host(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;

    TRY(folders_prepare(plan, &sandbox->record));
    TRY(make_cgroup(sandbox, "", &sandbox->cgroup));
    return git_link_await_views(sandbox) ?: reclaim_prepare(sandbox);
}

uint32_t sandbox_binding_flags(const struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;

    return (plan->memory_files_run ? BLY_BIND_MEMORY_FILES_RUN : 0) |
           (policy_audits(plan->policy) ? BLY_BIND_AUDITS : 0) |
           (policy_asks(plan->policy) ? BLY_BIND_ASKS : 0) |
           (sandbox->spec.reports_allowed ? BLY_BIND_REPORT_ALLOWED : 0);
}

static int prepare_binding(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    uint32_t flags = BLY_BIND_NET | BLY_BIND_STEERED | (plan->host->bpf_lsm ? BLY_BIND_FILES : 0) |
                     sandbox_binding_flags(sandbox);

    TRY(binding_prepare(&sandbox->machine.programs, sandbox->cgroup.fds[CGROUP_UNIFIED],
                        &plan->table, flags, &sandbox->binding));
    sandbox->binding.entry.first_baseline_rule = policy_first_baseline_rule(plan->policy);
    pins_unlock(&sandbox->machine.state);
    return kernel_events_open(&sandbox->events, &sandbox->binding, plan->policy, sandbox->sink);
}

/* The cgroup programs never see the packets of a network stack in user space. */
static int guard_link(const struct sandbox *sandbox,
                      int (*guard)(const struct binding *, int, const char *))
{
    const char *link = substrate_of(sandbox->plan)->link;

    if (!link)
        return 0;
    SCOPED_FD inside = substrate_open_network(sandbox);
    TRY(inside);
    return guard(&sandbox->binding, inside, link);
}

static int attach_gateway(struct sandbox *sandbox)
{
    SCOPED_FD inside = substrate_open_network(sandbox);

    TRY(inside);
    return network_attach(&sandbox->network, inside);
}

static int attach_network(struct sandbox *sandbox, bool has_gateway)
{
    if (sandbox->plan->host->bpf_net)
        TRY(guard_link(sandbox, binding_guard_link));
    return has_gateway ? attach_gateway(sandbox) : 0;
}

int sandbox_start_gateway(struct sandbox *sandbox)
{
    int result = launch_gateway(sandbox) ?: attach_gateway(sandbox);

    if (result < 0) {
        fd_close(&sandbox->network.events);
        helper_stop(&sandbox->network.gateway, 0);
    }
    return result;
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

static int create(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    const struct substrate *substrate = substrate_of(plan);
    bool has_gateway = sandbox->spec.wants_gateway || policy_needs_gateway(plan->policy);

    sandbox->identity = identity_choose(plan->caller, sandbox->id);
    sandbox->network.claim_follows = sandbox->spec.claimed_at_once;
    sandbox->events = (struct kernel_events){.policy = plan->policy, .sink = sandbox->sink};
    sandbox_announce(sandbox, "provisioning");
    VEC_EACH (warning, &plan->resolved.warnings)
        sandbox_tell(sandbox->sink, "note", "baseline:files", *warning);
    TRY(record_open(plan->arena, sandbox->machine.state.fd, sandbox->id, &sandbox->record));
    TRY(git_link_start(sandbox));
    if (has_gateway)
        TRY(launch_gateway(sandbox));
    else
        network_defer(&sandbox->network);
    TRY(prepare_host(sandbox));
    TRY(substrate->launch(sandbox));
    /* The binding is prepared while the init sets itself up, and armed before any command. */
    if (plan->host->bpf_net)
        TRY(prepare_binding(sandbox));
    if (sandbox->meanwhile)
        TRY(sandbox->meanwhile(sandbox->link.context));
    /* If the init fails meanwhile, its own message says more than the missing namespace does. */
    int attached = substrate->attaches_early ? attach_network(sandbox, has_gateway) : 0;
    TRY(substrate->await(sandbox));
    TRY(attached);
    TRY(saver_note_start(sandbox));
    if (plan->host->bpf_net)
        TRY(binding_arm(&sandbox->binding));
    else if (plan->host->bpf_lsm)
        TRY(binder_link_bind(sandbox, plan));
    if (!substrate->attaches_early)
        TRY(attach_network(sandbox, has_gateway));
    if (sandbox->spec.shared)
        TRY(offer_to_oom_killer(sandbox));
    TRY(git_link_arm(sandbox));
    sandbox_announce(sandbox, "running");
    return 0;
}

static int blame_policy(struct sandbox *sandbox, int result)
{
    sandbox->policy_at_fault = result < 0;
    return result;
}

static int take_entry_point(struct arena *arena, struct request *request)
{
    const struct image *image = &request->image;
    const char *program = *image->command.at;

    if (!program || !*program)
        return fail(EINVAL, "run needs a command, %sas in: bailey run -- python3 script.py",
                    image->root ? "since the image has no entry point, " : "");
    if (strchr(program, '/'))
        NEED(program = path_join(arena, path_join(arena, "/", image->folder) ?: "/", program));
    request->command = program;
    return 0;
}

/* The layers are mounted before the plan is made, since the rules are resolved in them. */
static int open_layers(struct sandbox *sandbox)
{
    struct sandbox_spec *spec = &sandbox->spec;
    struct layer_request request = {.state = &sandbox->machine.state,
                                    .identity = identity_choose(spec->caller, sandbox->id),
                                    .snapshot = spec->snapshot};

    if (policy_is_root(spec->policy))
        TRY(identity_choose_others(spec->caller, request.identity, &request.others));
    sandbox->others = request.others;
    spec->request.other_users = request.others.count;
    TRY(layers_open(spec->policy, spec->caller, &request, &sandbox->layers, &spec->request.image));
    return spec->request.wants_entry ? take_entry_point(spec->policy->arena, &spec->request) : 0;
}

int sandbox_plan(struct sandbox *sandbox, const struct sandbox_spec *spec)
{
    struct arena *arena = spec->policy->arena;
    struct request *request = &sandbox->spec.request;
    struct plan *plan = arena_alloc(arena, 1, sizeof(*plan));

    NEED(plan);
    sandbox->spec = *spec;
    TRY(machine_open(arena, spec->caller, &sandbox->machine));
    /* baileyd, whose sandboxes share a limit, sweeps in a process of its own. */
    if (!spec->shared)
        TRY(sandboxes_sweep(&sandbox->machine));
    request->sandbox_id = sandbox->id;
    request->state_folder = sandbox->machine.state.path;
    TRY(open_layers(sandbox));
    TRY(blame_policy(sandbox, plan_compile(spec->policy, spec->caller, request, plan)));
    sandbox->plan = plan;
    TRY(machine_probe(arena, &sandbox->machine));
    if (plan->traits->has_guest)
        TRY(machine_probe_kvm(arena, &sandbox->machine));
    /* A binder's cgroup could not follow a sandbox from one shared limit to another. */
    if (!spec->shared)
        TRY(binder_link_open(&sandbox->binder, plan, &sandbox->machine.host));
    if (spec->policy->learns && !sandbox->machine.host.bpf_lsm && !plan->traits->has_guest)
        return fail(ENOTSUP, "cannot watch files: %s", sandbox->machine.host.no_lsm);
    TRY(blame_policy(sandbox, plan_for_host(plan, &sandbox->machine.host)));
    sandbox->statuses = plan->statuses;
    return blame_policy(sandbox, plan_accept(plan));
}

int sandbox_open(struct sandbox *sandbox, const struct sandbox_spec *spec)
{
    if (!spec->shared && policy_needs_gateway(spec->policy))
        network_preload(&sandbox->network, spec->caller);
    TRY(sandbox_plan(sandbox, spec));
    if (spec->prepare)
        TRY(UNLESS_SHORT(spec->prepare(spec->context, sandbox)));
    TRY(UNLESS_SHORT(create(sandbox)));
    if (sandbox->report.count == 0)
        return 0;
    return blame_policy(sandbox,
                        plan_accept_report(sandbox->plan, &sandbox->report, &sandbox->statuses));
}

/*
 * The new cgroup is bound before any process enters it, and the old one stays bound until it is
 * empty.
 */
static int rebind(struct sandbox *sandbox, const struct binding *old)
{
    struct binding *binding = &sandbox->binding;

    TRY(binding_prepare(old->programs, sandbox->cgroup.fds[CGROUP_UNIFIED], &sandbox->plan->table,
                        old->entry.flags, binding));
    struct bly_binding terms = old->entry;
    terms.cgroup = binding->entry.cgroup;
    terms.layout = binding->entry.layout;
    binding->entry = terms;
    TRY(kernel_events_open(&sandbox->events, binding, sandbox->plan->policy, sandbox->sink));
    TRY(binding_arm(binding));
    return guard_link(sandbox, binding_take_link);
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
    sandbox->spec.shared = shared;
    int result = make_cgroup(sandbox, "", &sandbox->cgroup);
    if (result == 0 && old_binding.programs)
        result = rebind(sandbox, &old_binding);
    if (result == 0)
        result = cgroup_move_all(&old, &sandbox->cgroup, &sandbox->plan->host_limits);
    if (result < 0)
        sandbox_stop(sandbox);
    int released = binding_release(&old_binding);
    TRY(result);
    TRY(released);
    TRY(remove_cgroup(&old));
    return sandbox->network.settings.cgroup ? move_gateway(sandbox) : 0;
}

int sandbox_claim(struct sandbox *sandbox)
{
    if (!sandbox->network.started)
        return 0;
    TRY(network_bind_secrets(&sandbox->network));
    return network_set_rules(&sandbox->network, &sandbox->plan->egress,
                             policy_audits(sandbox->plan->policy));
}

int sandbox_need_gateway(struct sandbox *sandbox)
{
    if (!sandbox->network.started)
        return sandbox_start_gateway(sandbox) ?: sandbox_claim(sandbox);
    return sandbox->network.gateway.socket < 0
               ? fail(ENETDOWN, "the gateway has ended, so this sandbox has no network")
               : 0;
}

bool sandbox_can_restart(const struct sandbox *sandbox)
{
    return sandbox->init.pid > 0 && substrate_of(sandbox->plan)->restart;
}

/* The runtime makes a new veth, which gets the tc program before any command starts. */
int sandbox_restart(struct sandbox *sandbox)
{
    struct init_process *init = &sandbox->init;

    TRY(sandbox_thaw(sandbox));
    fd_close(&init->workspace);
    fd_close(&init->home);
    fd_close(&init->console);
    init->console_user = 0;
    TRY(memory_make_room(sandbox, MEMORY_FOR_FILES, false));
    TRY(substrate_of(sandbox->plan)->restart(sandbox));
    if (sandbox->binding.programs)
        TRY(guard_link(sandbox, binding_guard_link));
    return sandbox->spec.shared ? offer_to_oom_killer(sandbox) : 0;
}

static void add_guests_counts(struct sandbox *sandbox)
{
    const struct guest_counts *counts = &sandbox->guest_counts;

    sandbox->usage.oom_kills = MAX(sandbox->usage.oom_kills, 0) + counts->oom_kills;
    sandbox->usage.forks_refused = counts->forks_refused;
    sandbox->usage.peak_pids = counts->peak_pids ?: -1;
    sandbox->lost_events += counts->lost_events;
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
    if (sandbox->plan->traits->runtime)
        sandbox->usage.peak_pids = -1;
    if (sandbox->plan->traits->has_guest)
        add_guests_counts(sandbox);
    if (sandbox->usage.cpu_time < 0)
        sandbox->usage.cpu_time = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 +
                                  used.ru_utime.tv_usec + used.ru_stime.tv_usec;
    if (sandbox->usage.peak_memory < 0)
        sandbox->usage.peak_memory = used.ru_maxrss * 1024;
}

int sandbox_destroy(struct sandbox *sandbox)
{
    /* The kernel takes the namespaces down while the gateway ends. A stack of its own may hold
     * unsent bytes. */
    if (sandbox->init.pid > 0 && !substrate_of(sandbox->plan)->link)
        pidfd_send_signal(sandbox->init.pidfd, SIGKILL, NULL, 0);
    int revoked = network_stop(&sandbox->network);

    sandbox->lost_events += sandbox->network.lost_events;
    sandbox->network.lost_events = 0;
    if (sandbox->identity.uid)
        sandbox_announce(sandbox, "teardown");
    sandbox_stop(sandbox);
    frame_link_close(&sandbox->link);
    fd_close(&sandbox->init.pidfd);
    fd_close(&sandbox->init.channel);
    fd_close(&sandbox->init.workspace);
    fd_close(&sandbox->init.home);
    fd_close(&sandbox->freeze_token);
    layers_close(&sandbox->layers);
    fd_close(&sandbox->init.console);
    kernel_events_close(&sandbox->events);
    int released = binding_release(&sandbox->binding);
    fd_close(&sandbox->binding.ring);
    binder_link_close(&sandbox->binder);
    cgroup_close(&sandbox->cgroup);
    cgroup_close(&sandbox->gateway_cgroup);
    int landed = git_link_finish(sandbox);
    SCOPED_FREE char *why = landed < 0 ? strdup(error_message()) : NULL;
    int undone = record_undo(&sandbox->record);
    /* A run that has ended may have left its folders to this one. */
    if (undone == 0 && sandbox->record.locked.count)
        undone = sandboxes_sweep(&sandbox->machine);
    machine_close(&sandbox->machine);
    if (landed < 0)
        return fail(-landed, "%s", why ?: "out of memory");
    return undone ?: released < 0 ? released : revoked;
}

int sandboxes_sweep(const struct machine *machine)
{
    if (records_sweep(machine->state.fd) == 0 || !machine->caller->privileged ||
        !machine->hierarchy.mount)
        return 0;
    return pins_collect(&machine->state, &machine->hierarchy);
}
