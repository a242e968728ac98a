/* A tool's settings, through to the rule for the mirror that they name. */
#include "author/mirrors.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = {.arena = &arena};
    const char *text = arena_strndup(&arena, (const char *)data, size), *value = NULL;
    struct mirror mirror;

    REQUIRE(text && settings_lookup(&arena, text, "global install", "index-url", &value) == 0);
    REQUIRE(settings_lookup(&arena, text, NULL, "registry", &value) == 0);
    if (value && mirror_parse(&arena, value, size % 2, &mirror) > 0) {
        REQUIRE(!strchr(mirror.rule, '@'));
        REQUIRE(policy_add_rule(&policy,
                                (struct rule){RULE_NET_ALLOW, mirror.rule, {LAYER_FILE, ""}}) > 0);
    }
    return 0;
}
