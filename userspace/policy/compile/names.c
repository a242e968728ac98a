/* The part of a policy that the gateway decides from. */
#include "netrules/secret_source.h"
#include "policy/compile/compile.h"
#include "policy/compile/explain.h"

/* No answer of a login's token server may get inside. */
static int add_secret(struct arena *arena, const struct secret_rule *secret, size_t place,
                      struct egress *out)
{
    struct secret_source source;

    TRY(secret_source_parse(arena, secret->from, &source));
    if (source.login.token_url)
        TRY(egress_add(arena, out,
                       (struct egress_rule){.role = EGRESS_DENY,
                                            .text = source.login.token_url,
                                            .label = secret->origin.label,
                                            .of_login = true}));
    VEC_EACH (host, &secret->to)
        TRY(egress_add(arena, out,
                       (struct egress_rule){.role = EGRESS_SECRET,
                                            .text = *host,
                                            .label = secret->origin.label,
                                            .secret = place,
                                            .only = secret->only,
                                            .query = secret->query}));
    return 0;
}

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
        TRY(add_secret(arena, secret, secret - policy->secrets.at, out));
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
