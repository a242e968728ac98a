#include "../unit.h"

#include "author/print.h"
#include "author/propose.h"

#define AT_ONCE 32

static const struct caller caller = {.home = "/home/user", .cwd = "/home/user/project"};

static int print_rule(struct arena *arena, const char *text, struct blob *out)
{
    struct policy policy = {.arena = arena};
    strings notes = {0};

    assert_ok(policy_add_rule(&policy, (struct rule){RULE_READ, text, {LAYER_FILE, "test"}}));
    assert_ok(VEC_PUSH(arena, &notes, text));
    return policy_print(&policy, &notes, false, out);
}

static char *put_character(char *at, unsigned point)
{
    if (point >= 0x800)
        *at++ = (char)(0xe0 | point >> 12);
    *at++ = (char)(point >= 0x800 ? 0x80 | (point >> 6 & 0x3f) : 0xc0 | point >> 6);
    *at++ = (char)(0x80 | (point & 0x3f));
    return at;
}

/* policy_print() reads its own text back, and fails if that means anything else. */
TEST(every_character_survives_in_a_rule_and_a_note)
{
    for (unsigned first = 0x80; first < 0x10000; first += AT_ONCE) {
        SCOPED_ARENA arena = {0};
        char text[AT_ONCE * 4 + 3] = "/a", *at = text + 2;
        struct blob printed;

        if (first >= 0xd800 && first < 0xe000)
            continue;
        for (unsigned point = first; point < first + AT_ONCE; point++) {
            *at++ = ' ';
            at = put_character(at, point);
        }
        assert_ok(print_rule(&arena, text, &printed));
    }
}

TEST(only_what_would_mislead_is_escaped)
{
    SCOPED_ARENA arena = {0};
    struct blob printed;

    assert_ok(print_rule(&arena, "/caf\xc3\xa9\xc2\x9a\xe2\x80\xa8", &printed));
    assert_non_null(strstr(printed.data, "read: [\"/caf\xc3\xa9\\x9a\\u2028\"]"));
    assert_refused(print_rule(&arena, "/caf\xe9", &printed), "UTF-8");
    assert_refused(print_rule(&arena, "/a\x9a", &printed), "UTF-8");
}

TEST(a_name_that_is_not_utf8_costs_a_learned_policy_only_that_name)
{
    static const char *const targets[] = {"/srv/caf\xe9/menu", "/opt/tea/menu"};
    SCOPED_ARENA arena = {0};
    SCOPED(observations_close) struct observations observations = {.arena = &arena};
    struct policy policy = {.arena = &arena};
    strings notes = {0};
    struct blob printed;

    ARRAY_EACH (target, targets) {
        struct audit_event event = {.kind = EVENT_FILE,
                                    .verdict = VERDICT_DENY,
                                    .operation = "read",
                                    .rule = "default-deny",
                                    .target = *target};

        assert_ok(observations_take(&observations, &event));
    }
    assert_ok(propose(&observations, &(struct live_run){0}, &caller, &policy, &notes));
    assert_ok(policy_print(&policy, &notes, false, &printed));
    assert_non_null(strstr(printed.data, "no narrow rule fits: /srv/caf\\xe9"));
    assert_non_null(strstr(printed.data, "read: [/opt/tea"));
}

TEST(a_secret_keeps_its_only)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = {.arena = &arena};
    struct secret_rule secret = {.name = "A", .from = "env:A", .origin = {LAYER_FILE, "test"}};
    struct blob printed;

    assert_ok(VEC_PUSH(&arena, &secret.to, "a.test"));
    secret.only = true;
    assert_ok(policy_add_secret(&policy, secret));
    secret.only = false;
    assert_ok(policy_add_secret(&policy, secret));
    assert_ok(policy_print(&policy, &(strings){0}, false, &printed));
    assert_non_null(strstr(printed.data, "only: true"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_character_survives_in_a_rule_and_a_note),
        cmocka_unit_test(a_secret_keeps_its_only),
        cmocka_unit_test(only_what_would_mislead_is_escaped),
        cmocka_unit_test(a_name_that_is_not_utf8_costs_a_learned_policy_only_that_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
