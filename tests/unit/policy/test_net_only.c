#include "../unit.h"

#include "netrules/address.h"
#include "policy/compile/compile.h"
#include "policy/narrow.h"
#include "policy/net_only.h"
#include "policy/parse.h"

static struct policy parse(struct arena *arena, const char *text)
{
    struct policy policy = {.arena = arena};

    assert_ok(policy_parse(&policy, "p", blob_of(text), LAYER_FILE, &(strings){0}));
    return policy;
}

static int compile_egress(const struct policy *policy, struct egress *out)
{
    struct bly_table table;

    *out = (struct egress){0};
    return compile_names(policy->arena, policy, out)
               ?: compile(policy->arena, &(path_rules){0}, policy, &table)
               ?: compile_labels(policy->arena, policy, &table, out);
}

/* A probe is an address with its port, or a name, which is asked for with that method. */
static bool allows(const struct egress *egress, const char *probe, const char *method,
                   uint16_t port)
{
    struct bly_destination to;

    if (destination_parse(probe, &to) == 0)
        return egress_decide_address(egress, &to).allowed;
    return egress_decide_connect(egress, probe, port, BLY_TCP).allowed &&
           egress_decide_request(egress, &(struct egress_request){probe, port, true, method, "/v1"})
               .allowed;
}

static bool narrowed_allows(const char *text, const char *destination, const char *probe)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = parse(&arena, text);
    struct egress egress;

    assert_ok(policy_net_only(&policy, &(strings){.at = &destination, .count = 1}));
    assert_ok(compile_egress(&policy, &egress));
    return allows(&egress, probe, "GET", 443);
}

TEST(what_is_named_stays_and_the_rest_goes)
{
    static const char *const cases[][4] = {
        {"net: {allow: [a.test, b.test]}", "a.test", "a.test", "b.test"},
        {"net: {allow: ['*.a.test']}", "x.a.test", "x.a.test", "y.a.test"},
        {"net: {allow: [x.a.test, b.test]}", "*.a.test", "x.a.test", "y.a.test"},
        {"net: {allow: ['0.0.0.0/0:443']}", "192.0.2.0/24", "192.0.2.1:443", "192.0.2.1:80"},
        {"net: {allow: ['[::/0]:443']}", "2001:db8::1", "[2001:db8::1]:443", "[2001:db8::2]:443"},
        {"net: {allow: [169.254.1.1, 10.0.0.1]}", "169.254.1.1", "169.254.1.1:80", "10.0.0.1:80"},
        {"{net: {allow: [a.test]}, secrets: {T: {from: 'env:T', to: b.test}}}", "a.test", "a.test",
         "b.test"},
    };

    ARRAY_EACH (each, cases) {
        assert_true(narrowed_allows((*each)[0], (*each)[1], (*each)[2]));
        assert_false(narrowed_allows((*each)[0], (*each)[1], (*each)[3]));
    }
}

TEST(what_the_policy_does_not_allow_is_refused)
{
    static const char *const cases[][3] = {
        {"net: {allow: [a.test]}", "b.test", "can only narrow"},
        {"net: {allow: ['*.a.test']}", "a.test", "can only narrow"},
        {"net: {allow: ['*.bailey.internal']}", "host.bailey.internal", "can only narrow"},
        {"net: {allow: ['0.0.0.0/0']}", "169.254.1.1", "can only narrow"},
        {"net: {allow: ['::/0']}", "fe80::1", "can only narrow"},
        {"net: {allow: ['::/0']}", "192.0.2.1", "can only narrow"},
        {"net: {allow: [a.test]}", "a.test:22", "is more than a name"},
        {"net: {allow: ['0.0.0.0/0']}", "udp://192.0.2.1", "is more than a name"},
    };

    ARRAY_EACH (each, cases) {
        SCOPED_ARENA arena = {0};
        struct policy policy = parse(&arena, (*each)[0]);
        const char *destination = (*each)[1];

        assert_refused(policy_net_only(&policy, &(strings){.at = &destination, .count = 1}),
                       (*each)[2]);
    }
}

#define ONE_OF(list) (list)[pick(&seed, COUNT(list))]

TEST(no_request_is_allowed_that_was_not_before)
{
    static const char *const rules[] = {"a.test",
                                        "*.a.test",
                                        "x.a.test:22",
                                        "*.test:8443",
                                        "GET https://*.a.test/v1",
                                        "0.0.0.0/0",
                                        "::/0",
                                        "10.0.0.0/8:80",
                                        "169.254.0.0/16",
                                        "udp://10.0.0.0/8:53",
                                        "fe80::/10",
                                        "*.bailey.internal",
                                        "POST https://x.a.test/v1"};
    static const char *const secret_hosts[] = {"b.test", "x.a.test", "*.a.test", "a.test:8443"};
    static const char *const wanted[] = {
        "a.test",   "x.a.test",  "*.a.test", "*.test",      "b.test",  "host.bailey.internal",
        "10.0.0.1", "0.0.0.0/1", "::/0",     "169.254.1.1", "fe80::1", "2001:db8::/32"};
    static const char *const probes[] = {"a.test",
                                         "x.a.test",
                                         "y.a.test",
                                         "b.test",
                                         "host.bailey.internal",
                                         "10.0.0.1:80",
                                         "10.0.0.1:22",
                                         "udp://10.0.0.1:53",
                                         "169.254.1.1:80",
                                         "[fe80::1]:80",
                                         "[2001:db8::1]:80"};
    uint64_t seed = 1;
    unsigned kept = 0;

    for (int round = 0; round < 3000; round++) {
        SCOPED_ARENA arena = {0};
        const char *first = ONE_OF(rules), *second = ONE_OF(rules), *denied = ONE_OF(rules);
        const char *text = arena_printf(
            &arena,
            "{net: {allow: ['%s', '%s'], deny: ['%s']}, secrets: {T: {from: 'env:T', to: '%s'}}}",
            first, second, denied, ONE_OF(secret_hosts));
        struct policy whole = parse(&arena, text), part = parse(&arena, text);
        const char *destination = ONE_OF(wanted);
        struct egress before, after;

        if (compile_egress(&whole, &before) < 0 ||
            policy_net_only(&part, &(strings){.at = &destination, .count = 1}) < 0 ||
            compile_egress(&part, &after) < 0)
            continue;
        ARRAY_EACH (probe, probes) {
            const char *method = pick(&seed, 2) ? "GET" : "POST";
            uint16_t port = pick(&seed, 2) ? 443 : 8443;

            if (!allows(&after, *probe, method, port))
                continue;
            if (!allows(&before, *probe, method, port))
                assert_string_equal(arena_printf(&arena, "%s: %s: %s", text, destination, *probe),
                                    "");
            kept++;
        }
    }
    assert_true(kept > 300);
}

static int check_lent(const char *text, const char *host)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = parse(&arena, text);

    return policy_check_lent(&policy, &(struct secret_rule){.to = {.at = &host, .count = 1}});
}

TEST(a_secret_is_lent_only_for_a_host_that_is_allowed_and_has_none)
{
    const char *policy =
        "{net: {allow: ['*.a.test']}, secrets: {T: {from: 'env:T', to: s.a.test}}}";

    assert_ok(check_lent(policy, "x.a.test"));
    assert_refused(check_lent(policy, "b.test"), "does not allow");
    assert_refused(check_lent(policy, "x.a.test:22"), "does not allow");
    assert_refused(check_lent(policy, "*.a.test"), "one whole host");
    assert_refused(check_lent(policy, "s.a.test"), "a secret of its own");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_named_stays_and_the_rest_goes),
        cmocka_unit_test(what_the_policy_does_not_allow_is_refused),
        cmocka_unit_test(no_request_is_allowed_that_was_not_before),
        cmocka_unit_test(a_secret_is_lent_only_for_a_host_that_is_allowed_and_has_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
