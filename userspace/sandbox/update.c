#include "sandbox/update.h"

#include <malloc.h>

#include "plan/revise.h"
#include "policy/flat.h"
#include "policy/merge.h"

/* An old policy's memory lasts as long as the sandbox. */
#define HEAP_MAX (256UL << 20)

enum update_kind {
    UPDATE_NAMES,     /* only the gateway's rules */
    UPDATE_ADDRESSES, /* the table too; rules keep their numbers */
    UPDATE_PATHS,     /* the table, and the numbers */
};

/* The kernel's events are read to the end from the old binding, then from the new. */
static int rebind(struct sandbox *sandbox, const struct plan *next, enum update_kind change)
{
    struct binding binding, model = sandbox->binding;
    struct kernel_events *events = &sandbox->events;

    if (change == UPDATE_PATHS && sandbox->binder.socket >= 0)
        return binder_link_bind(sandbox, next);
    if (change == UPDATE_NAMES || !model.programs)
        return 0;
    if (change == UPDATE_PATHS)
        model.entry.first_baseline_rule = policy_first_baseline_rule(next->policy);
    TRY(binding_supersede(&model, &next->table, &binding));
    while (kernel_events_read(events))
        ;
    sandbox->lost_events += binding_lost_events(&sandbox->binding) + events->lost;
    kernel_events_close(events);
    binding_retire(&sandbox->binding);
    sandbox->binding = binding;
    /* The new rules are in force, and events that cannot be read are counted as lost. */
    kernel_events_open(events, &sandbox->binding, next->policy, sandbox->sink);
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

static int switch_to(struct sandbox *sandbox, const struct plan *next, enum update_kind change)
{
    const struct plan *plan = sandbox->plan;
    const struct policy *policy = plan->policy;
    rule_statuses statuses;

    TRY(plan_accept_report(next, &sandbox->report, &statuses));
    if (!sandbox->network.started && policy_needs_gateway(next->policy))
        TRY(sandbox_start_gateway(sandbox));
    if (sandbox->network.started)
        TRY(network_set_rules(&sandbox->network, &next->egress, policy_audits(next->policy)));
    int result = rebind(sandbox, next, change);
    if (result < 0 && sandbox->network.started)
        network_set_rules(&sandbox->network, &plan->egress, policy_audits(plan->policy));
    TRY(result);
    announce(sandbox, "withdraw", policy, next->policy);
    announce(sandbox, "update", next->policy, policy);
    sandbox->plan = next;
    sandbox->statuses = statuses;
    sandbox->events.policy = next->policy;
    return 0;
}

static int replace_policy(struct sandbox *sandbox, struct policy *wanted)
{
    const struct plan *plan = sandbox->plan;
    const struct rule *changed = policy_other_path_rule(wanted, plan->policy)
                                     ?: policy_other_path_rule(plan->policy, wanted);
    struct policy *policy = arena_alloc(plan->arena, 1, sizeof(*policy));
    struct plan *next = arena_alloc(plan->arena, 1, sizeof(*next));
    bool table_changes;

    NEED(policy && next);
    TRY(policy_check_same_settings(plan->policy, wanted));
    /* This reads no file, so nothing that the task has done can make it fail. */
    if (!changed) {
        TRY(plan_revise_network(plan, wanted, policy, next, &table_changes));
        return switch_to(sandbox, next, table_changes ? UPDATE_ADDRESSES : UPDATE_NAMES);
    }
    if (sandbox->binder.socket < 0 &&
        !(sandbox->binding.programs && sandbox->binding.entry.flags & BLY_BIND_FILES))
        return fail(ENOTSUP,
                    "%s: without BPF-LSM%s only network rules can change while a task runs; start "
                    "a new sandbox with the rule",
                    changed->origin.label, plan->traits->has_guest ? " around the guest," : "");
    *policy = *wanted;
    TRY(plan_revise_files(plan, &sandbox->spec.request, policy, next));
    return switch_to(sandbox, next, UPDATE_PATHS);
}

int sandbox_read_policy(const json_t *lines, const struct rule *guards, struct policy *policy)
{
    TRY(policy_unflatten(policy, lines));
    TRY(policy_merge_baseline(policy));
    for (; guards && guards->text; guards++)
        TRY(policy_add_rule(policy, *guards));
    return 0;
}

int sandbox_update(struct sandbox *sandbox, const json_t *lines, bool adds)
{
    const struct policy *policy = sandbox->plan->policy;
    struct policy next = {.arena = policy->arena, .published = policy->published};
    struct mallinfo2 heap = mallinfo2();

    if (heap.uordblks + heap.hblkhd > HEAP_MAX)
        return fail(ENOSPC, "this sandbox has had too many updates; start a new one");
    if (adds) {
        TRY(policy_copy(policy, &next));
        memset(&next.rules, 0, sizeof(next.rules));
        next.written_rules = 0;
    }
    VEC_EACH (rule, &policy->rules)
        if (adds && rule->origin.layer != LAYER_BASELINE)
            TRY(policy_add_rule(&next, *rule));
    VEC_EACH (file, &policy->files)
        if (!adds)
            TRY(VEC_PUSH(next.arena, &next.files, *file));
    TRY(sandbox_read_policy(lines, sandbox->spec.guards, &next));
    return replace_policy(sandbox, &next);
}
