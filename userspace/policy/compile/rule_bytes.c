#include "policy/compile/rule_bytes.h"

#include "base/text.h"

int rules_to_bytes(struct arena *arena, const path_rules *rules, struct blob *out)
{
    size_t size = 0;

    VEC_EACH (rule, rules)
        size += sizeof(struct rule_head) + strlen(rule->path) + 1 +
                (rule->pattern ? strlen(rule->pattern) + 1 : 0);
    if (size > RULE_BYTES_MAX)
        return fail(E2BIG, "the policy's paths take more than %d MiB", RULE_BYTES_MAX >> 20);
    char *bytes = arena_alloc(arena, size + 1, 1), *end = bytes;
    NEED(bytes);
    VEC_EACH (rule, rules) {
        struct rule_head head = {rule->rule, rule->effects, rule->place, rule->pattern != NULL, 0};

        end = stpcpy(mempcpy(end, &head, sizeof(head)), rule->path) + 1;
        if (rule->pattern)
            end = stpcpy(end, rule->pattern) + 1;
    }
    *out = (struct blob){bytes, size};
    return 0;
}

static bool take_rule(struct blob *rest, struct path_rule *out)
{
    struct rule_head head;

    if (rest->size < sizeof(head))
        return false;
    memcpy(&head, rest->data, sizeof(head));
    *rest = (struct blob){rest->data + sizeof(head), rest->size - sizeof(head)};
    *out = (struct path_rule){.rule = head.rule, .effects = head.effects, .place = head.place};
    out->path = blob_next_string(rest);
    if (!out->path || *out->path != '/' || head.place > PLACE_LAYERS)
        return false;
    out->pattern = head.has_pattern ? blob_next_string(rest) : NULL;
    return out->pattern || !head.has_pattern;
}

int rules_from_bytes(struct arena *arena, struct blob bytes, path_rules *out)
{
    for (struct path_rule rule; bytes.size > 0;) {
        if (!take_rule(&bytes, &rule))
            return fail(EBADMSG, "rule %zu is malformed", out->count + 1);
        TRY(VEC_PUSH(arena, out, rule));
    }
    return 0;
}
