#include "cli/rule_status.h"

#include "base/event.h"
#include "base/screen.h"
#include "base/text.h"

/* Whoever asks for `strict` is also told where a guard of the baseline is partial. */
static const char *warned_as(const struct plan *plan, const struct rule_status *assessed)
{
    if (assessed->status != STATUS_PARTIAL)
        return NULL;
    if (rule_status_asked_by(assessed))
        return rule_status_asked_by(assessed);
    return assessed->guards && policy_value(plan->policy, SETTING_STRICT) ? assessed->origin.label
                                                                          : NULL;
}

static bool shares_limit(const struct plan *plan, const struct rule_status *assessed,
                         const struct rule_status *other)
{
    return other->limit == assessed->limit && warned_as(plan, other);
}

void rule_statuses_warn(const struct plan *plan)
{
    VEC_EACH (assessed, &plan->statuses) {
        const struct rule_status *first = plan->statuses.at;
        const char *name = warned_as(plan, assessed);
        size_t others = 0;

        if (!name)
            continue;
        while (!shares_limit(plan, assessed, first))
            first++;
        if (first != assessed)
            continue;
        VEC_EACH (other, &plan->statuses)
            others += other != assessed && shares_limit(plan, assessed, other);
        if (others)
            say("partial: %s and %zu more: %s", name, others, assessed->limit);
        else
            say("partial: %s: %s", name, assessed->limit);
    }
}

void rule_statuses_print(const struct plan *plan, bool written)
{
    static const enum colour colours[] = {COLOUR_GOOD, COLOUR_DOUBT, COLOUR_BAD};

    VEC_EACH (assessed, &plan->statuses) {
        if (rule_status_is_written(assessed) != written)
            continue;
        print_coloured(stdout, colours[assessed->status], "  %-11s ",
                       status_name(assessed->status));
        if (assessed->origin.layer == LAYER_FLAG)
            print_line(stdout, "%s [%s]", assessed->origin.label, assessed->enforcer);
        else
            print_line(stdout, "%s: %s [%s]", assessed->origin.label, assessed->text,
                       assessed->enforcer);
        if (assessed->limit)
            print_line(stdout, "  %-11s   %s", "", assessed->limit);
    }
}

json_t *rule_statuses_to_json(const struct plan *plan)
{
    json_auto_t *list = json_array();

    VEC_EACH (assessed, &plan->statuses)
        if (json_array_append_new(list,
                                  json_pack("{so ss so sb ss ss ss*}", "rule",
                                            json_text(assessed->origin.label), "key", assessed->key,
                                            "value", json_text(assessed->text), "baseline",
                                            !rule_status_is_written(assessed), "status",
                                            status_name(assessed->status), "enforcer",
                                            assessed->enforcer, "limit", assessed->limit)) < 0)
            return NULL;
    return json_incref(list);
}
