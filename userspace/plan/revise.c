#include "plan/revise.h"

#include "base/path.h"
#include "base/text.h"
#include "policy/compile/compile.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"

#define START_AGAIN "start a new sandbox with that policy"

bool policy_has_rule(const struct policy *policy, const struct rule *rule)
{
    VEC_EACH (own, &policy->rules)
        if (own->kind == rule->kind && own->origin.layer != LAYER_BASELINE &&
            text_is(own->text, rule->text))
            return true;
    return false;
}

const struct rule *policy_other_path_rule(const struct policy *policy, const struct policy *other)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->origin.layer != LAYER_BASELINE && !rule_is_net(rule->kind) &&
            !policy_has_rule(other, rule))
            return rule;
    return NULL;
}

static bool same_text(const char *left, const char *right)
{
    return left && right ? text_is(left, right) : left == right;
}

static bool same_secret(const struct secret_rule *left, const struct secret_rule *right)
{
    bool same = text_is(left->name, right->name) && secret_rules_agree(left, right) &&
                left->only == right->only && left->to.count == right->to.count;

    for (size_t i = 0; same && i < left->to.count; i++)
        same = text_is(left->to.at[i], right->to.at[i]);
    return same;
}

int policy_check_same_settings(const struct policy *old, const struct policy *next)
{
    bool secrets = old->secrets.count == next->secrets.count;
    bool variables = old->variables.count == next->variables.count;
    const char *key = NULL;

    for (int id = SETTING_COUNT; id-- > 0;) {
        const struct setting *left = &old->settings[id], *right = &next->settings[id];

        if (left->value != right->value || (id == SETTING_UPLOAD && !left->text != !right->text) ||
            (setting_is_text(id) && !same_text(left->text, right->text)))
            key = setting_key(id);
    }
    for (size_t i = 0; secrets && i < old->secrets.count; i++)
        secrets = same_secret(&old->secrets.at[i], &next->secrets.at[i]);
    for (size_t i = 0; variables && i < old->variables.count; i++)
        variables = text_is(old->variables.at[i].name, next->variables.at[i].name) &&
                    same_text(old->variables.at[i].value, next->variables.at[i].value);
    VEC_EACH (file, &next->supplied)
        key = policy_supplies(old, file) ? key : file->content ? KEY_CREATE : KEY_IMPORT;
    if (old->supplied.count > next->supplied.count)
        key = KEY_IMPORT " and " KEY_CREATE;
    if (!secrets || !variables)
        key = secrets ? "env" : "secrets";
    return key ? fail(ENOTSUP, "%s cannot change while a sandbox runs; " START_AGAIN, key) : 0;
}

/* Tables know rules by number, so one that is withdrawn leaves a blank in its place. */
static int carry_rules(const struct policy *old, const struct policy *wanted, struct policy *policy,
                       bool *table_changes)
{
    VEC_EACH (rule, &old->rules) {
        struct rule kept = *rule;

        if (rule_is_net(rule->kind) && !policy_has_rule(wanted, rule)) {
            *table_changes |= !host_rule_is(rule->text);
            kept = (struct rule){RULE_PRIVATE, "", {LAYER_BASELINE, rule->origin.label}};
            policy->written_rules--;
        }
        TRY(VEC_PUSH(policy->arena, &policy->rules, kept));
    }
    return 0;
}

int plan_revise_network(const struct plan *old, const struct policy *wanted, struct policy *policy,
                        struct plan *out, bool *table_changes)
{
    struct plan plan = *old;

    *policy = *old->policy;
    *table_changes = false;
    plan.policy = policy;
    plan.egress = (struct egress){0};
    memset(&policy->rules, 0, sizeof(policy->rules));
    memset(&plan.statuses, 0, sizeof(plan.statuses));
    TRY(carry_rules(old->policy, wanted, policy, table_changes));
    VEC_EACH (assessed, &old->statuses) {
        const struct rule *rule = policy_rule(policy, assessed->rule);

        if (!rule || *rule->text)
            TRY(VEC_PUSH(plan.arena, &plan.statuses, *assessed));
    }
    VEC_EACH (rule, &wanted->rules) {
        if (!rule_is_net(rule->kind) || policy_has_rule(policy, rule))
            continue;
        if (policy->rules.count >= (size_t)3 * POLICY_RULES_MAX)
            return fail(E2BIG, "too many rules have come and gone; " START_AGAIN);
        TRY(policy_add_rule(policy, *rule));
        TRY(plan_assess_rule(&plan, &policy->rules.at[policy->rules.count - 1]));
        *table_changes |= !host_rule_is(rule->text);
    }
    if (*table_changes)
        TRY(compile(plan.arena, &plan.resolved.paths, policy, &plan.table));
    TRY(compile_names(plan.arena, policy, &plan.egress));
    TRY(compile_labels(plan.arena, policy, &plan.table, &plan.egress));
    TRY(plan_accept(&plan));
    *out = plan;
    return 0;
}

/* The programs can take from what a mount gives, and can add nothing to it. */
static int check_path(const struct plan *old, const struct plan *next, const char *path)
{
    const struct mount *made = plan_mount_over(old, path), *needed = plan_mount_over(next, path);
    bool was_host = made->kind == MOUNT_HOST, is_host = needed->kind == MOUNT_HOST;

    if (!decide_path(&next->table, path, BLY_READ).allowed)
        return 0;
    if (was_host && !is_host)
        return fail(ENOTSUP, "%s stays mounted when its grant goes; keep the grant and deny it",
                    path);
    if (was_host != is_host || (needed->write && !made->write) || (needed->exec && !made->exec) ||
        (needed->load && !made->load))
        return fail(ENOTSUP, "%s: %s was not mounted for that; " START_AGAIN,
                    explain_rule(next->policy, needed->rule), path);
    return 0;
}

int plan_revise_files(const struct plan *old, const struct request *request, struct policy *wanted,
                      struct plan *out)
{
    struct request again = *request;
    struct plan next;

    again.earlier_git = &old->resolved.git;
    TRY(plan_compile(wanted, old->caller, &again, &next));
    TRY(plan_for_host(&next, old->host));
    TRY(plan_accept(&next));
    VEC_EACH (mount, &next.mounts)
        if (mount->kind == MOUNT_HOST || mount->kind == MOUNT_SUBDIR)
            TRY(check_path(old, &next, mount->path));
    VEC_EACH (mount, &old->mounts)
        if (mount->kind == MOUNT_HOST || mount->readable)
            TRY(check_path(old, &next, mount->path));
    *out = *old;
    out->policy = wanted;
    out->table = next.table;
    out->egress = next.egress;
    out->statuses = next.statuses;
    out->resolved.paths = next.resolved.paths;
    out->resolved.gaps = next.resolved.gaps;
    return 0;
}
