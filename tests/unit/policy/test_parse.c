#include "../unit.h"

#include "policy/parse.h"

static int parse(struct policy *policy, const char *text)
{
    strings uses = {0};

    return policy_parse(policy, "p", (struct blob){text, strlen(text)}, LAYER_FILE, &uses);
}

TEST(rules_remember_their_lines)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = {.arena = &arena};

    assert_ok(parse(&policy, "files:\n  read:\n    - /a\n    - /b\nexec: {deny: curl}\n"));
    assert_int_equal(policy.rules.count, 3);
    assert_string_equal(policy.rules.at[1].text, "/b");
    assert_string_equal(policy.rules.at[1].origin.label, "p:4");
    assert_int_equal(policy.rules.at[2].kind, RULE_EXEC_DENY);
}

TEST(mistakes_are_named_with_their_place)
{
    static const char *const cases[][2] = {
        {"limts: {}", "p:1:1: unknown key 'limts'; did you mean 'limits'?"},
        {"timeout: 5s", "did you mean 'limits.timeout'?"},
        {"files: {Read: a}", "did you mean 'read'?"},
        {"baseline: {programs: /}", "unknown key 'baseline'"},
        {"env: {A: 1, A: 2}", "p:1:13: the key 'A' is repeated"},
        {"env: [A=1]", "env needs names and values"},
        {"files:\n  deny: [**/.env]", "must be in quotes"},
        {"files:\n  deny:\n    - *.pem", "must be in quotes"},
        {"files:\n\tread: a", "not tabs"},
        {"```yaml\nversion: 1\n```", "``` lines"},
        {"level:\u00a0low\nstrict: no", "no-break space"},
        {"files: [a]", "files needs keys"},
        {"files: {read: [[a]]}", "needs a plain value"},
        {"files: {deny: ~}", "bare ~"},
        {"files: {read: [~]}", "bare ~"},
        {"files: {deny: ['']}", "empty"},
        {"files: {deny: [\"a\\0b\"]}", "NUL"},
        {"files: {deny: ['*.{pem,key}']}", "only wildcards"},
        {"files: {deny: [$HOME/.ssh]}", "not expanded"},
        {"files: {deny: [!keep]}", "p:1:"},
        {"files: {read: ['https://example.com']}", "is a URL"},
        {"files: {deny: ['\342\200\234.env\342\200\235']}", "curly quotes"},
        {"files: {deny: '.env, ./keys'}", "several"},
        {"strict:", "has no value"},
        {"version: 1\n---\nversion: 1", "second document"},
        {"level: \377", "UTF-8"},
        {"a: [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "limit of 32"},
        {"just words", "a policy needs keys"},
        {"{}", "empty"},
    };

    ARRAY_EACH (pair, cases) {
        SCOPED_ARENA arena = {0};

        assert_refused(parse(&(struct policy){.arena = &arena}, (*pair)[0]), (*pair)[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_remember_their_lines),
        cmocka_unit_test(mistakes_are_named_with_their_place),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
