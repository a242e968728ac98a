/* Adding a rule to a policy's text: the result is the same policy with that rule, or a refusal. */
#include "fuzz.h"
#include "policy/digest.h"
#include "policy/edit.h"
#include "policy/parse.h"

#define RULE "POST https://added.test/a,b"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct policy before = {.arena = &arena}, after = {.arena = &arena};
    struct blob text = {(const char *)data, size}, edited;
    char expected[POLICY_DIGEST_SIZE], actual[POLICY_DIGEST_SIZE];

    if (policy_text_allow(&arena, "fuzz", text, RULE, &edited) < 0)
        return 0;
    REQUIRE(edited.size >= size);
    REQUIRE(policy_parse(&before, "fuzz", text, LAYER_FILE, &(strings){0}) == 0);
    REQUIRE(policy_parse(&after, "fuzz", edited, LAYER_FILE, &(strings){0}) == 0);
    REQUIRE(policy_add_rule(&before, (struct rule){RULE_NET_ALLOW, RULE, {LAYER_FLAG, "r"}}) >= 0);
    REQUIRE(policy_digest(&before, expected) == 0 && policy_digest(&after, actual) == 0);
    REQUIRE(strcmp(expected, actual) == 0);
    return 0;
}
