#include "netrules/topic.h"

#include "../unit.h"
#include "netrules/address.h"
#include "policy/compile/compile.h"
#include "policy/parse.h"

static struct arena arena;
static struct egress egress;

static int compile_policy(void **state)
{
    static const char text[] =
        "net:\n"
        "  allow: [a.test, 'GET https://b.test/**', 'GET https://key.test/v1', 192.0.2.0/28]\n"
        "  deny: [no.test, 'c.test:22', 'https://b.test/admin', 192.0.2.128/25]\n"
        "secrets: {KEY: {from: 'env:KEY', to: [key.test]}}\n";
    struct policy policy = {.arena = &arena};
    struct bly_table table;

    (void)state;
    TRY(policy_parse(&policy, "p", blob_of(text), LAYER_FILE, &(strings){0}));
    TRY(compile(&arena, &(path_rules){0}, &policy, &table));
    TRY(compile_names(&arena, &policy, &egress));
    return compile_labels(&arena, &policy, &table, &egress);
}

static bool asks_address(const char *text)
{
    struct topic topic = {.kind = TOPIC_CONNECTION};

    assert_ok(destination_parse(text, &topic.to));
    return topic_is_undecided(&egress, &topic);
}

static bool asks(enum topic_kind kind, const char *name, uint16_t port, const char *path)
{
    struct topic topic = {kind, name, {.port = port, .protocol = BLY_TCP}, true, "POST", path};

    return topic_is_undecided(&egress, &topic);
}

TEST(metadata_is_never_asked_about)
{
    static const char *const addresses[] = {
        "169.254.169.254:80",      "udp://169.254.169.254:53", "100.100.100.200:80",
        "168.63.129.16:80",        "[fd00:ec2::254]:80",       "[::ffff:169.254.169.254]:80",
        "[64:ff9b::a9fe:a9fe]:80", "[2002:a9fe:a9fe::1]:80",   "169.254.1.1:80"};

    ARRAY_EACH (address, addresses)
        assert_false(asks_address(*address));
    assert_true(asks_address("100.100.100.201:80") && asks_address("[fd00:ec2::255]:80"));
    assert_false(asks(TOPIC_LOOKUP, "metadata.google.internal", 0, NULL));
    assert_false(asks(TOPIC_CONNECTION, "metadata.google.internal", 80, NULL));
    assert_true(asks(TOPIC_CONNECTION, "wiki.internal", 80, NULL));
}

TEST(only_what_no_rule_decides_is_asked_about)
{
    assert_true(asks_address("192.0.2.16:80") && asks_address("udp://192.0.2.1:123"));
    assert_false(asks_address("192.0.2.1:80") || asks_address("192.0.2.129:80"));
    assert_false(asks_address("127.0.0.1:80") || asks_address("198.18.7.7:80"));
    assert_true(asks(TOPIC_LOOKUP, "c.test", 0, NULL) &&
                asks(TOPIC_CONNECTION, "c.test", 23, NULL));
    assert_false(asks(TOPIC_LOOKUP, "no.test", 0, NULL) || asks(TOPIC_LOOKUP, "a.test", 0, NULL));
    assert_false(asks(TOPIC_CONNECTION, "c.test", 22, NULL));
    assert_false(asks(TOPIC_CONNECTION, HOST_LOOPBACK_NAME, 22, NULL));
    assert_true(asks(TOPIC_REQUEST, "b.test", 443, "/a"));
    assert_false(asks(TOPIC_REQUEST, "b.test", 443, "/admin"));
    assert_false(asks(TOPIC_REQUEST, "b.test", 443, "/a/../admin"));
}

TEST(nothing_is_asked_where_a_secret_would_follow)
{
    assert_false(asks(TOPIC_REQUEST, "key.test", 443, "/mint"));
    assert_false(asks(TOPIC_CONNECTION, "key.test", 80, NULL));
    assert_true(asks(TOPIC_CONNECTION, "key.test", 22, NULL));
}

TEST(a_rule_holds_no_wildcard_or_quote_of_the_sandboxs)
{
    struct topic topic = {TOPIC_REQUEST, "b.test", {.port = 443}, true, "post", "/**\"\\\xc3?q"};
    char rule[REMEDY_SIZE];

    assert_ok(topic_write_rule(&egress, &topic, rule));
    assert_string_equal(rule, "POST https://b.test/%2A%2A%22%5C%C3");
    assert_refused(topic_check_rule("a.test\"], deny: [\""), "escape");
    assert_refused(topic_check_rule("169.254.169.254:80"), "metadata");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(metadata_is_never_asked_about),
        cmocka_unit_test(only_what_no_rule_decides_is_asked_about),
        cmocka_unit_test(nothing_is_asked_where_a_secret_would_follow),
        cmocka_unit_test(a_rule_holds_no_wildcard_or_quote_of_the_sandboxs),
    };

    return cmocka_run_group_tests(tests, compile_policy, NULL);
}
