#include "sandbox/update.h"

#include "plan/revise.h"

enum change {
    CHANGE_NAMES,     /* only the gateway's rules */
    CHANGE_ADDRESSES, /* the table too; rules keep their numbers */
    CHANGE_PATHS,     /* the table, and the numbers */
};

int sandbox_start_gateway(struct sandbox *sandbox)
{
    int result = sandbox_launch_gateway(sandbox);

    if (result == 0)
        result = network_attach(&sandbox->network, sandbox->init.pid);
    if (result < 0) {
        fd_close(&sandbox->network.events);
        helper_stop(&sandbox->network.gateway, 0);
    }
    return result;
}

/* The kernel's events are read to the end from the old binding, then from the new. */
static int rebind(struct sandbox *sandbox, const struct plan *next, enum change change)
{
    struct binding binding, model = sandbox->binding;
    struct kernel_events *events = &sandbox->events;

    if (change == CHANGE_PATHS)
        model.entry.first_baseline_rule = policy_first_baseline_rule(next->policy);
    TRY(binding_supersede(&model, &next->table, &binding));
    while (kernel_events_read(events))
        ;
    sandbox->lost_events += binding_lost_events(&sandbox->binding) + events->lost;
    kernel_events_close(events);
    binding_retire(&sandbox->binding);
    sandbox->binding = binding;
    /* The new rules are in force, and events that cannot be read are counted as lost. */
    kernel_events_open(events, &sandbox->binding, sandbox->plan->policy, sandbox->sink);
    return 0;
}

static void announce(const struct sandbox *sandbox, const char *operation,
                     const struct policy *policy, const struct policy *other)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->origin.layer != LAYER_BASELINE && !policy_has_rule(other, rule))
            event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                            .operation = operation,
                                                            .target = rule->text,
                                                            .rule = rule->origin.label});
}

static int switch_to(struct sandbox *sandbox, const struct plan *next, enum change change)
{
    struct plan *plan = sandbox->plan;
    struct policy *policy = plan->policy;

    if (!sandbox->network.started && policy_needs_gateway(next->policy))
        TRY(sandbox_start_gateway(sandbox));
    if (sandbox->network.started)
        TRY(network_set_rules(&sandbox->network, &next->egress));
    int result =
        change != CHANGE_NAMES && sandbox->binding.programs ? rebind(sandbox, next, change) : 0;
    if (result < 0 && sandbox->network.started)
        network_set_rules(&sandbox->network, &plan->egress);
    TRY(result);
    announce(sandbox, "withdraw", policy, next->policy);
    announce(sandbox, "update", next->policy, policy);
    *policy = *next->policy;
    *plan = *next;
    plan->policy = policy;
    return 0;
}

/* It reads no file, so nothing that the task has done can make it fail. */
static int change_network(struct sandbox *sandbox, const struct policy *wanted)
{
    struct policy policy;
    struct plan next;
    bool table_changes;

    TRY(plan_revise_network(sandbox->plan, wanted, &policy, &next, &table_changes));
    return switch_to(sandbox, &next, table_changes ? CHANGE_ADDRESSES : CHANGE_NAMES);
}

static int change_files(struct sandbox *sandbox, const struct request *request,
                        struct policy *wanted, const struct rule *changed)
{
    struct plan next;

    if (!(sandbox->binding.programs && sandbox->binding.entry.flags & BLY_BIND_FILES))
        return fail(ENOTSUP,
                    "%s: without BPF-LSM only network rules can change while a task runs; start "
                    "a new sandbox with the rule",
                    changed->origin.label);
    TRY(plan_revise_files(sandbox->plan, request, wanted, &next));
    return switch_to(sandbox, &next, CHANGE_PATHS);
}

int sandbox_replace_policy(struct sandbox *sandbox, const struct request *request,
                           struct policy *next)
{
    const struct policy *policy = sandbox->plan->policy;
    const struct rule *changed =
        policy_other_path_rule(next, policy) ?: policy_other_path_rule(policy, next);

    TRY(policy_check_same_settings(policy, next));
    return changed ? change_files(sandbox, request, next, changed) : change_network(sandbox, next);
}
