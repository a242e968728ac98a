#include "cli/rule_status.h"

#include "base/event.h"
#include "base/screen.h"
#include "base/text.h"

/* Whoever asks for `strict` is also told where a guard of the baseline is partial. */
static const char *warned_as(const struct plan *plan, const struct hold *hold)
{
    if (hold->status != STATUS_PARTIAL)
        return NULL;
    if (hold_asked_by(hold))
        return hold_asked_by(hold);
    return hold->guards && policy_value(plan->policy, SETTING_STRICT) ? hold->origin.label : NULL;
}

static bool shares_limit(const struct plan *plan, const struct hold *hold, const struct hold *other)
{
    return other->limit == hold->limit && warned_as(plan, other);
}

void holds_warn(const struct plan *plan)
{
    VEC_EACH (hold, &plan->holds) {
        const struct hold *first = plan->holds.at;
        const char *name = warned_as(plan, hold);
        size_t others = 0;

        if (!name)
            continue;
        while (!shares_limit(plan, hold, first))
            first++;
        if (first != hold)
            continue;
        VEC_EACH (other, &plan->holds)
            others += other != hold && shares_limit(plan, hold, other);
        if (others)
            say("partial: %s and %zu more: %s", name, others, hold->limit);
        else
            say("partial: %s: %s", name, hold->limit);
    }
}

void holds_print(const struct plan *plan, bool written)
{
    static const enum colour colours[] = {COLOUR_GOOD, COLOUR_DOUBT, COLOUR_BAD};

    VEC_EACH (hold, &plan->holds) {
        if (hold_is_written(hold) != written)
            continue;
        print_coloured(stdout, colours[hold->status], "  %-11s ", status_name(hold->status));
        if (hold->origin.layer == LAYER_FLAG)
            print_line(stdout, "%s [%s]", hold->origin.label, hold->enforcer);
        else
            print_line(stdout, "%s: %s [%s]", hold->origin.label, hold->text, hold->enforcer);
        if (hold->limit)
            print_line(stdout, "  %-11s   %s", "", hold->limit);
    }
}

json_t *holds_to_json(const struct plan *plan)
{
    json_auto_t *list = json_array();

    VEC_EACH (hold, &plan->holds)
        if (json_array_append_new(
                list, json_pack("{so ss so sb ss ss ss*}", "rule", json_text(hold->origin.label),
                                "key", hold->key, "value", json_text(hold->text), "baseline",
                                !hold_is_written(hold), "status", status_name(hold->status),
                                "enforcer", hold->enforcer, "limit", hold->limit)) < 0)
            return NULL;
    return json_incref(list);
}
