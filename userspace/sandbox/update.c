/* sandbox_update(): more network rules for a sandbox that is running. */
#include "policy/compile.h"
#include "sandbox/sandbox.h"

int sandbox_start_gateway(struct sandbox *sandbox)
{
    int result = network_start(&sandbox->network, sandbox->plan);

    if (result == 0)
        result = network_attach(&sandbox->network, sandbox->init.pid);
    if (result < 0) {
        fd_close(&sandbox->network.events);
        helper_stop(&sandbox->network.gateway, 0);
    }
    return result;
}

/* The kernel's events are read to the end from the old binding, then from the new. */
static int rebind(struct sandbox *sandbox, const struct bly_table *table)
{
    struct binding next;
    struct kernel_events *events = &sandbox->events;

    TRY(binding_supersede(&sandbox->binding, table, &next));
    while (kernel_events_read(events))
        ;
    sandbox->lost_events += binding_lost_events(&sandbox->binding) + events->lost;
    kernel_events_close(events);
    binding_retire(&sandbox->binding);
    sandbox->binding = next;
    /* The new rules are in force, and events that cannot be read are counted as lost. */
    kernel_events_open(events, &sandbox->binding, sandbox->plan->policy, sandbox->sink);
    return 0;
}

static int switch_rules(struct sandbox *sandbox, bool addresses_change)
{
    struct plan *plan = sandbox->plan;
    struct egress egress = {0};
    struct bly_table table = plan->table;

    if (addresses_change)
        TRY(compile(plan->arena, &plan->resolved.paths, plan->policy, &table));
    TRY(compile_names(plan->arena, plan->policy, &egress));
    TRY(compile_labels(plan->arena, plan->policy, &table, &egress));
    if (!sandbox->network.started && policy_needs_gateway(plan->policy))
        TRY(sandbox_start_gateway(sandbox));
    if (sandbox->network.started)
        TRY(network_set_rules(&sandbox->network, &egress));
    int result = addresses_change && plan->host->bpf_net ? rebind(sandbox, &table) : 0;
    if (result < 0 && sandbox->network.started)
        network_set_rules(&sandbox->network, &plan->egress);
    TRY(result);
    plan->table = table;
    plan->egress = egress;
    return 0;
}

static int add_rules(struct sandbox *sandbox, const struct rule *rules, size_t count)
{
    bool addresses_change = false;

    for (const struct rule *rule = rules; rule < rules + count; rule++) {
        if (!rule_is_net(rule->kind))
            return fail(ENOTSUP, "%s: only network rules can change while a task runs",
                        rule->origin.label);
        TRY(policy_add_rule(sandbox->plan->policy, *rule));
        addresses_change |= !host_rule_is(rule->text);
    }
    return switch_rules(sandbox, addresses_change);
}

int sandbox_update(struct sandbox *sandbox, const struct rule *rules, size_t count)
{
    struct policy *policy = sandbox->plan->policy;
    size_t before = policy->rules.count, written = policy->written_rules;
    int result = add_rules(sandbox, rules, count);

    if (result < 0) {
        policy->rules.count = before;
        policy->written_rules = written;
        return result;
    }
    for (size_t i = before; i < policy->rules.count; i++) {
        const struct rule *rule = &policy->rules.at[i];

        event_emit(sandbox->sink, &(struct event){.kind = EVENT_LIFECYCLE,
                                                  .operation = "update",
                                                  .target = rule->text,
                                                  .rule = rule->origin.label});
        TRY(plan_hold_rule(sandbox->plan, rule));
    }
    return 0;
}
