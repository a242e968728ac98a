/* An allow rule, and on further lines what to narrow it to. What is left parses as a rule too. */
#include "policy/net_only.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    char *cursor = arena_strndup(&arena, (const char *)data, size);
    struct policy policy = {.arena = &arena}, again = policy;
    struct rule rule = {RULE_NET_ALLOW, strsep(&cursor, "\n"), {LAYER_FILE, "fuzz"}};
    strings destinations = {0};

    while (cursor)
        REQUIRE(VEC_PUSH(&arena, &destinations, strsep(&cursor, "\n")) == 0);
    if (policy_add_rule(&policy, rule) < 0 || policy_net_only(&policy, &destinations) < 0)
        return 0;
    REQUIRE(policy.rules.count <= destinations.count);
    VEC_EACH (part, &policy.rules)
        REQUIRE(policy_add_rule(&again, *part) > 0);
    /* To narrow it to the same once more loses nothing. */
    REQUIRE(policy_net_only(&again, &destinations) == 0 && again.rules.count >= policy.rules.count);
    return 0;
}
