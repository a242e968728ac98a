#include "cli/rule_status.h"

#include "base/event.h"
#include "base/screen.h"
#include "base/text.h"

/* Whoever asks for `strict` is also told where a guard of the baseline is partial. */
static const char *warned_as(const struct policy *policy, const struct rule_status *rule)
{
    if (rule->status != STATUS_PARTIAL)
        return NULL;
    if (rule_status_asked_by(rule))
        return rule_status_asked_by(rule);
    return rule->guards && policy_value(policy, SETTING_STRICT) ? rule->origin.label : NULL;
}

static bool shares_limit(const struct policy *policy, const struct rule_status *rule,
                         const struct rule_status *other)
{
    return other->limit == rule->limit && warned_as(policy, other);
}

void rule_statuses_warn(const struct policy *policy, const rule_statuses *statuses)
{
    VEC_EACH (rule, statuses) {
        const struct rule_status *first = statuses->at;
        const char *name = warned_as(policy, rule);
        size_t others = 0;

        if (!name)
            continue;
        while (!shares_limit(policy, rule, first))
            first++;
        if (first != rule)
            continue;
        VEC_EACH (other, statuses)
            others += other != rule && shares_limit(policy, rule, other);
        if (others)
            say("partial: %s and %zu more: %s", name, others, rule->limit);
        else
            say("partial: %s: %s", name, rule->limit);
    }
}

static void print_status(const struct rule_status *rule)
{
    static const enum colour colours[] = {COLOUR_GOOD, COLOUR_DOUBT, COLOUR_BAD};

    print_coloured(stdout, colours[rule->status], "  %-11s ", status_name(rule->status));
    if (rule->origin.layer == LAYER_FLAG)
        print_line(stdout, "%s [%s]", rule->origin.label, rule->enforcer);
    else
        print_line(stdout, "%s: %s [%s]", rule->origin.label, rule->text, rule->enforcer);
    if (rule->limit)
        print_line(stdout, "  %-11s   %s", "", rule->limit);
}

void rule_statuses_print(const rule_statuses *statuses, bool written)
{
    VEC_EACH (rule, statuses)
        if (rule_status_is_written(rule) == written)
            print_status(rule);
}

void rule_statuses_print_git(const rule_statuses *statuses)
{
    VEC_EACH (rule, statuses)
        if (!rule_status_is_written(rule) && rule->limit &&
            text_after(rule->origin.label, "baseline:git"))
            print_status(rule);
}

json_t *rule_statuses_to_json(const rule_statuses *statuses)
{
    json_auto_t *list = json_array();

    VEC_EACH (rule, statuses)
        if (json_array_append_new(
                list, json_pack("{so ss so sb ss ss ss*}", "rule", json_text(rule->origin.label),
                                "key", rule->key, "value", json_text(rule->text), "baseline",
                                !rule_status_is_written(rule), "status", status_name(rule->status),
                                "enforcer", rule->enforcer, "limit", rule->limit)) < 0)
            return NULL;
    return json_incref(list);
}
