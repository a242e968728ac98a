/* The part of a policy that the gateway decides from. */
#include "policy/compile/compile.h"
#include "policy/compile/explain.h"

int compile_names(struct arena *arena, const struct policy *policy, struct egress *out)
{
    VEC_EACH (rule, &policy->rules)
        if (rule_is_net(rule->kind) && host_rule_is(rule->text))
            TRY(egress_add(arena, out,
                           (struct egress_rule){.role = rule->kind == RULE_NET_ALLOW ? EGRESS_ALLOW
                                                                                     : EGRESS_DENY,
                                                .text = rule->text,
                                                .label = rule->origin.label}));
    VEC_EACH (secret, &policy->secrets)
        VEC_EACH (host, &secret->to)
            TRY(egress_add(arena, out,
                           (struct egress_rule){.role = EGRESS_SECRET,
                                                .text = *host,
                                                .label = secret->origin.label,
                                                .secret = secret - policy->secrets.at,
                                                .only = secret->only,
                                                .query = secret->query}));
    return egress_check(out);
}

int compile_labels(struct arena *arena, const struct policy *policy, const struct bly_table *table,
                   struct egress *out)
{
    size_t count = BLY_RULE_FIRST;

    VEC_EACH (rule, &policy->rules)
        if (rule_is_net(rule->kind))
            count = policy_rule_number(policy, rule) + 1;
    for (unsigned number = 0; number < count; number++)
        TRY(VEC_PUSH(arena, &out->labels, explain_rule(policy, number)));
    out->table = *table;
    return 0;
}
