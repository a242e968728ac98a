#include "../unit.h"

#include "netrules/address.h"

TEST(each_spelling_of_a_rule)
{
    static const struct {
        const char *text;
        int prefix, port;
        bool tcp, udp;
    } cases[] = {
        {"192.0.2.1", 128, 0, true, false},
        {"192.0.2.0/24:5432", 120, 5432, true, false},
        {"UDP://192.0.2.1:53", 128, 53, false, true},
        {"2001:db8::7", 128, 0, true, false},
        {"udp://[2001:db8::7]:123", 128, 123, false, true},
        {"[2001:db8::]/32:443", 32, 443, true, false},
        {"[2001:db8::/32]:443", 32, 443, true, false},
        {"2001:db8::/32:443", 32, 443, true, false},
    };
    struct address_rule rule;

    ARRAY_EACH (one, cases) {
        assert_ok(address_rule_parse(one->text, true, &rule));
        assert_int_equal(rule.prefix, one->prefix);
        assert_int_equal(rule.port, one->port);
        assert_true(rule.tcp == one->tcp && rule.udp == one->udp);
    }
    assert_ok(address_rule_parse("192.0.2.1", false, &rule));
    assert_true(rule.tcp && rule.udp);
}

TEST(malformed_rules_are_refused)
{
    static const char *const cases[][2] = {
        {"192.0.2", "not an address"},         {"192.0.2.010", "not an address"},
        {"2852039166", "not an address"},      {"[2001:db8::7", "not an address"},
        {"192.0.2.1/24", "beyond its prefix"}, {"192.0.2.0/33", "from 0 to 32"},
        {"192.0.2.1:0", "1 to 65535"},         {"192.0.2.1:65536", "1 to 65535"},
        {"192.0.2.1:", "1 to 65535"},          {"", "not an address"},
    };
    struct address_rule rule;

    ARRAY_EACH (pair, cases)
        assert_refused(address_rule_parse((*pair)[0], true, &rule), (*pair)[1]);
}

TEST(metadata_may_be_denied_but_not_allowed)
{
    static const char *const cases[] = {
        "169.254.169.254:80", "udp://100.100.100.200",     "[fd00:ec2::254]:80",
        "::ffff:a9fe:a9fe",   "64:ff9b::a9fe:a9fe",        "64:ff9b:1:a9fe:a9:fe00::",
        "2002:a9fe:a9fe::1",  "2001:0:102:304::5601:5601",
    };
    struct address_rule rule;

    ARRAY_EACH (text, cases) {
        assert_refused(address_rule_parse(*text, true, &rule), "cloud metadata");
        assert_ok(address_rule_parse(*text, false, &rule));
    }
    assert_ok(address_rule_parse("169.254.169.253", true, &rule));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_of_a_rule),
        cmocka_unit_test(malformed_rules_are_refused),
        cmocka_unit_test(metadata_may_be_denied_but_not_allowed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
