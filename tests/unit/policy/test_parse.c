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

/* Each is valid JSON that a YAML parser refuses, or reads as something else. */
TEST(json_is_read_as_json)
{
    static const char *const cases[][2] = {
        {"{\"env\": {\"A\": \"\\ud83d\\ude00\"}}", "\U0001F600"},
        {"\ufeff{\"env\": {\"A\": \"\\\\ud83d \\uD83D\\uDE00\\\"\"}}\r\n", "\\ud83d \U0001F600\""},
        {"{\"env\": {\"A\": \"a \u2028 b\xc2\x85\"}}", "a \u2028 b\xc2\x85"},
        {"{\"env\": {\"A\": \"\x7f\xc2\x9f\uffff\"}}", "\x7f\xc2\x9f\uffff"},
        {"\t{\"env\"\n:\n{\"A\"\n:1e+30}}\n\t", "1e+30"},
        {"{\"env\":{\"A\":18446744073709551616}}", "18446744073709551616"},
    };

    ARRAY_EACH (pair, cases) {
        SCOPED_ARENA arena = {0};
        struct policy policy = {.arena = &arena};

        assert_ok(parse(&policy, (*pair)[0]));
        assert_string_equal(policy.variables.at[0].value, (*pair)[1]);
    }
}

TEST(json_in_utf16_keeps_its_pairs_and_lines)
{
    static const uint16_t text[] = u"\ufeff{\r\n\"env\":\r\n{\"A\": \"\\ud83d\\ude00\u00e9\"}}";
    SCOPED_ARENA arena = {0};
    struct policy policy = {.arena = &arena};

    assert_ok(policy_parse(&policy, "p", (struct blob){(const char *)text, sizeof(text) - 2},
                           LAYER_FILE, &(strings){0}));
    assert_string_equal(policy.variables.at[0].value, "\U0001F600\u00e9");
    assert_string_equal(policy.variables.at[0].origin.label, "p:3");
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
        {"{\"env\": {\"\u00e9\": 1, \"\u00e9\": 2}}", "p:1:18: the key '\u00e9' is repeated"},
        {"{\"env\": {\"A\": \"\\u0000\"}}", "NUL"},
        {"{\"env\": {\"A\": \"\\ud83d\"}}", "invalid Unicode"},
    };

    ARRAY_EACH (pair, cases) {
        SCOPED_ARENA arena = {0};

        assert_refused(parse(&(struct policy){.arena = &arena}, (*pair)[0]), (*pair)[1]);
    }
}

TEST(each_of_many_variables_is_found_and_a_copy_is_its_own)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = {.arena = &arena}, copy;

    for (int i = 0; i < 2 * POLICY_RULES_MAX; i++) {
        struct variable variable = {.name = arena_printf(&arena, "V%d", i % POLICY_RULES_MAX),
                                    .value = i < POLICY_RULES_MAX ? "first" : "last"};

        assert_int_equal(policy_add_variable(&policy, variable), 0);
    }
    assert_int_equal(policy.variables.count, POLICY_RULES_MAX);
    assert_refused(policy_add_variable(&policy, (struct variable){.name = "V"}), "at most");
    assert_null(policy_variable(&policy, "V"));
    assert_int_equal(policy_copy(&policy, &copy), 0);
    assert_int_equal(policy_add_variable(&copy, (struct variable){.name = "V7", .value = ""}), 0);
    assert_string_equal(policy_variable(&copy, "V7")->value, "");
    VEC_EACH (variable, &policy.variables) {
        assert_ptr_equal(policy_variable(&policy, variable->name), variable);
        assert_string_equal(variable->value, "last");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_remember_their_lines),
        cmocka_unit_test(json_is_read_as_json),
        cmocka_unit_test(json_in_utf16_keeps_its_pairs_and_lines),
        cmocka_unit_test(mistakes_are_named_with_their_place),
        cmocka_unit_test(each_of_many_variables_is_found_and_a_copy_is_its_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
