#include "netrules/egress.h"

#include "../unit.h"
#include "netrules/address.h"
#include "policy/compile/compile.h"

static struct arena arena;

/* "!" marks a deny rule and "$" a secret's host. Each rule's label is its text. */
static struct egress rules(const char *const *texts)
{
    struct egress egress = {0};

    for (; *texts; texts++) {
        struct egress_rule rule = {.text = *texts + !!strchr("!$", **texts), .label = *texts};

        if (rule.text != rule.label)
            rule.role = **texts == '!' ? EGRESS_DENY : EGRESS_SECRET;
        assert_int_equal(egress_add(&arena, &egress, rule), 0);
    }
    return egress;
}

#define RULES(...) rules((const char *[]){__VA_ARGS__, NULL})

static bool connects(const struct egress *egress, const char *name, uint16_t port)
{
    return egress_decide_connect(egress, name, port, BLY_TCP).allowed;
}

static bool may(const struct egress *egress, const char *method, const char *path)
{
    struct egress_request request = {"a.test", 443, true, method, path};

    return egress_decide_request(egress, &request).allowed;
}

TEST(a_name_alone_means_the_web_ports_over_tcp)
{
    struct egress egress = RULES("A.Test.", "https://b.test/", "udp://c.test:53");

    assert_true(connects(&egress, "a.test", 80) && connects(&egress, "a.test", 443));
    assert_false(connects(&egress, "a.test", 22) || connects(&egress, "x.a.test", 80));
    assert_false(egress_decide_connect(&egress, "a.test", 443, BLY_UDP).allowed);
    assert_true(connects(&egress, "b.test", 443));
    assert_false(connects(&egress, "b.test", 80) || connects(&egress, "c.test", 53));
    assert_true(egress_decide_connect(&egress, "c.test", 53, BLY_UDP).allowed);
    assert_false(egress_opens_tls(&egress));
}

TEST(deny_wins_in_any_order_and_on_every_port)
{
    struct egress egress = RULES("!ads.a.test", "*.a.test:8443", "!b.a.test:8443", "$ads.a.test");

    assert_true(connects(&egress, "x.y.a.test", 8443));
    assert_false(connects(&egress, "a.test", 8443) || connects(&egress, "xa.test", 8443));
    assert_false(connects(&egress, "ads.a.test", 8443) || connects(&egress, "ads.a.test", 443));
    assert_string_equal(egress_decide_lookup(&egress, "ads.a.test").rule, "!ads.a.test");
    assert_true(egress_decide_lookup(&egress, "b.a.test").allowed);
    assert_false(connects(&egress, "b.a.test", 8443));
}

TEST(a_secret_allows_its_host_unless_a_method_rule_names_it)
{
    struct egress alone = RULES("$a.test"), narrowed = RULES("$a.test", "GET https://a.test/x");
    struct egress_request plain = {"a.test", 80, false, "GET", "/"};

    assert_true(may(&alone, "POST", "/y") && may(&narrowed, "GET", "/x?y"));
    assert_false(may(&narrowed, "POST", "/x") || connects(&narrowed, "a.test", 80));
    assert_false(egress_sends_secret(&alone.rules.at[0], &plain));
    plain.tls = true;
    assert_true(egress_sends_secret(&alone.rules.at[0], &plain));
}

TEST(an_allowed_path_must_match_in_every_reading)
{
    struct egress egress = RULES("GET,PUT https://a.test/r/*/i", "https://a.test/all/**",
                                 "* https://a.test/f/*.whl", "https://a.test/star%2a");
    const char *allowed[] = {"/r/x/i", "/all",     "/all/",  "/all/a%2fb/c",
                             "/%61ll", "/f/a.whl", "/star*", "/all/...?/../"};
    const char *refused[] = {"/r/x/y/i",   "/r/x%2fy/i", "/r/x%252fy/i", "/r/x\\y/i", "/allx",
                             "/all/..",    "/all/./x",   "/all/%2E%2e/", "/all/..;a", "/all/%00",
                             "/all/..%20", "/ALL/x",     "/f/a/b.whl",   "/stars",    "*"};

    ARRAY_EACH (path, allowed)
        assert_true(may(&egress, "PUT", *path));
    ARRAY_EACH (path, refused)
        assert_false(may(&egress, "PUT", *path));
    assert_false(may(&egress, "PU", "/r/x/i") || may(&egress, "POST", "/r/x/i"));
}

TEST(a_denied_path_is_denied_in_any_reading)
{
    struct egress egress = RULES("a.test", "!https://a.test/admin", "!DELETE http://a.test/**/k");
    const char *refused[] = {"/admin",   "//admin",  "/admin/",    "/ADMIN",
                             "/%61dmin", "/admin;x", "/x/../admin"};

    ARRAY_EACH (path, refused)
        assert_false(may(&egress, "GET", *path));
    assert_true(may(&egress, "GET", "/administer") && may(&egress, "GET", "/k"));
    assert_false(may(&egress, "delete", "/k") || may(&egress, "DELETE", "/a/b/k"));
}

TEST(a_method_rule_under_a_whole_host_is_an_error)
{
    struct egress same = RULES("a.test", "GET https://a.test/");
    struct egress wild = RULES("GET https://*.x.a.test/", "*.a.test");
    struct egress apart =
        RULES("a.test:22", "x.a.test", "GET https://*.a.test/", "GET https://a.test");

    assert_int_equal(egress_check(&same), -EINVAL);
    assert_int_equal(egress_check(&wild), -EINVAL);
    assert_int_equal(egress_check(&apart), 0);
}

TEST(a_malformed_rule_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"*", "wildcard"},
        {"a*.test", "wildcard"},
        {"a..test", "host name"},
        {"0x7f000001", "host name"},
        {"https://192.0.2.1/x", "host name"},
        {"b\xc3\xbc.test", "ASCII"},
        {"a.test:0", "port"},
        {"a.test:65536", "port"},
        {"ftp://a.test", "scheme"},
        {"https://u:p@a.test", "user name"},
        {"get https://a.test", "capitals"},
        {"a.test, b.test", "one rule"},
        {"192.0.2.1 https://a.test", "one rule"},
        {"GET, https://a.test", "one rule"},
        {"GET a.test", "https://"},
        {"a.test/path", "https://"},
        {"https://a.test/x?y", "query"},
        {"https://a.test/../x", "'..'"},
        {"localhost:80", HOST_LOOPBACK_NAME},
    };
    struct host_rule rule;

    ARRAY_EACH (each, cases) {
        assert_true(host_rule_is((*each)[0]));
        assert_int_equal(host_rule_parse((*each)[0], &rule), -EINVAL);
        assert_non_null(strstr(error_message(), (*each)[1]));
    }
    assert_false(host_rule_is("192.0.2.0/24:80") || host_rule_is("udp://[::1]:1") ||
                 host_rule_is("fd00::/8") || host_rule_is("2852039166"));
}

static struct ruling resolved(const char *rule, const char *address)
{
    struct policy policy = {.arena = &arena};
    struct egress egress = {0};
    struct bly_destination to;

    assert_true(policy_add_rule(&policy, (struct rule){.kind = RULE_NET_ALLOW, .text = rule}) > 0);
    assert_int_equal(compile(&arena, &(path_rules){0}, &policy, &egress.table), 0);
    assert_int_equal(destination_parse(address, &to), 0);
    return egress_decide_resolved(&egress, "a.test", false, &to);
}

/* These are only numbers in a table: nothing is sent. */
TEST(a_name_reaches_public_addresses_and_those_that_a_rule_allows)
{
    const char *public[] = {"192.0.2.1:1", "[2001:db8::1]:1", "[64:ff9b::c000:201]:1"};
    const char *private[] = {"10.0.0.1:1",   "127.0.0.1:1",      "0.0.0.0:1",
                             "100.64.0.1:1", "172.31.0.1:1",     "198.18.0.3:1",
                             "224.0.0.1:1",  "[::1]:1",          "[::]:1",
                             "[fd00::1]:1",  "[2002:a00:1::]:1", "[64:ff9b::a00:1]:1"};
    const char *never[] = {"169.254.169.254:80", "168.63.129.16:80", "169.254.1.1:80",
                           "[::ffff:169.254.169.254]:80", "[64:ff9b::a9fe:a9fe]:80"};

    ARRAY_EACH (address, public)
        assert_true(resolved("192.0.2.9", *address).allowed);
    ARRAY_EACH (address, private)
        assert_string_equal(resolved("192.0.2.9", *address).rule, "private-address");
    assert_true(resolved("10.0.0.0/8", "10.0.0.1:1").allowed);
    ARRAY_EACH (address, never)
        assert_false(resolved("0.0.0.0/0", *address).allowed || resolved("::/0", *address).allowed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_alone_means_the_web_ports_over_tcp),
        cmocka_unit_test(deny_wins_in_any_order_and_on_every_port),
        cmocka_unit_test(a_secret_allows_its_host_unless_a_method_rule_names_it),
        cmocka_unit_test(an_allowed_path_must_match_in_every_reading),
        cmocka_unit_test(a_denied_path_is_denied_in_any_reading),
        cmocka_unit_test(a_method_rule_under_a_whole_host_is_an_error),
        cmocka_unit_test(a_malformed_rule_is_refused_with_its_cause),
        cmocka_unit_test(a_name_reaches_public_addresses_and_those_that_a_rule_allows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
