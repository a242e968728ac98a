#include "../unit.h"

#include "policy/digest.h"
#include "policy/flat.h"
#include "policy/merge.h"
#include "policy/narrow.h"
#include "policy/parse.h"

#define HOST_MEMORY (8ULL << 30)
#define SECRET(rest) "secrets: {T: {from: 'env:T', to: " rest "}}"

static struct policy parse(struct arena *arena, const char *text)
{
    struct policy policy = {.arena = arena};

    assert_ok(
        policy_parse(&policy, "p", (struct blob){text, strlen(text)}, LAYER_FILE, &(strings){0}));
    return policy;
}

static int check(const char *installed, const char *added)
{
    SCOPED_ARENA arena = {0};
    struct policy base = parse(&arena, installed), more = parse(&arena, added);

    assert_ok(policy_merge_baseline(&base));
    return policy_check_narrows(&base, &more, HOST_MEMORY);
}

TEST(each_setting_may_go_one_way_only)
{
    static const struct {
        const char *installed, *narrower, *wider;
    } cases[] = {
        {"version: 1", "limits: {memory: 4G}", "limits: {memory: 5G}"},
        {"level: high", "limits: {cpus: 0.25}", "limits: {cpus: 1}"},
        {"level: high", "limits: {timeout: 30s}", "limits: {timeout: 31s}"},
        {"version: 1", "limits: {disk: 1M}", "limits: {disk: 1G}"},
        {"limits: {upload: 0}", "limits: {upload: 0}", "limits: {upload: 1}"},
        {"strict: true", "strict: true", "strict: false"},
        {"version: 1", "mode: enforce", "mode: audit"},
        {"exec: {system: false}", "exec: {deny: [id]}", "exec: {system: true}"},
        {"level: high", "substrate: gvisor", "substrate: native"},
        {"version: 1", "files: {readonly: [/a]}", "files: {read: [/a]}"},
        {"version: 1", "net: {deny: [a.test]}", "net: {allow: [a.test]}"},
        {SECRET("a.test"), SECRET("a.test, only: true"), SECRET("b.test, only: true")},
        {SECRET("a.test, only: true"), SECRET("a.test, only: true"), SECRET("a.test, only: false")},
    };

    ARRAY_EACH (each, cases) {
        assert_ok(check(each->installed, each->narrower));
        assert_refused(check(each->installed, each->wider), "only root may");
    }
}

TEST(a_policy_is_the_same_after_its_trip_as_lines)
{
    SCOPED_ARENA arena = {0};
    struct policy copy = {.arena = &arena};
    struct policy policy =
        parse(&arena, "level: low\nimage: /i\nfiles: {write: [/a], deny: ['**/b']}\n"
                      "env: {A: '', B: }\nlimits: {upload: 0, cpus: 0.5}\n"
                      "secrets: {T: {from: 'env:T', to: [a.test, b.test], "
                      "header: 'X: {}', query: key, only: true}}");
    char before[POLICY_DIGEST_SIZE], after[POLICY_DIGEST_SIZE];
    json_auto_t *lines = json_array();

    assert_ok(policy_flatten(&policy, lines));
    assert_ok(policy_unflatten(&copy, lines));
    assert_ok(policy_digest(&policy, before));
    assert_ok(policy_digest(&copy, after));
    assert_string_equal(before, after);
    assert_string_equal(copy.variables.at[0].value, "");
    assert_null(copy.variables.at[1].value);
    assert_string_equal(TAKE(copy.secrets.at[0].query), "key");
    assert_ok(policy_digest(&copy, after));
    assert_string_not_equal(before, after);
    assert_refused(policy_unflatten(&copy, lines), "another source, header or query");
    assert_ok(policy_digest(&copy, before));
    assert_true(copy.secrets.at[0].only);
    copy.secrets.at[0].only = false;
    assert_ok(policy_digest(&copy, after));
    assert_string_not_equal(before, after);
    assert_string_equal(copy.rules.at[1].origin.label, "p:3");
}

TEST(lines_cannot_reach_the_baseline)
{
    static const char *const keys[] = {"baseline.programs", "baseline.writable_programs"};

    ARRAY_EACH (key, keys) {
        json_auto_t *lines = json_pack("[{ss ss}]", "key", *key, "value", "true");
        SCOPED_ARENA arena = {0};

        assert_refused(policy_unflatten(&(struct policy){.arena = &arena}, lines), "unknown key");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_setting_may_go_one_way_only),
        cmocka_unit_test(a_policy_is_the_same_after_its_trip_as_lines),
        cmocka_unit_test(lines_cannot_reach_the_baseline),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
