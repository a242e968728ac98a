#include "gateway/dns_records.h"

#include <arpa/nameser.h>

#include "../unit.h"

#define BYTES(text) ((struct blob){text, sizeof(text) - 1})
#define QUESTION "\1a\4test\0\0\x0f\0\1"
#define HEAD(answers, others) "id\x84\0\0\1\0" answers "\0\0\0" others QUESTION
#define RECORD(type, size) "\xc0\x0c\0" type "\0\1\0\0\0\x3c\0" size
#define ADDRESS RECORD("\1", "\4") "\xc0\0\2\1"

static size_t copy(struct blob response, size_t room, uint8_t *reply)
{
    struct blob empty = BYTES(HEAD("\0", "\0"));

    memcpy(reply, empty.data, empty.size);
    return dns_records_copy(response, ns_t_mx, reply, empty.size, room);
}

TEST(only_the_records_asked_for_are_taken_and_their_names_are_spelt_out)
{
    struct blob response =
        BYTES(HEAD("\2", "\1") ADDRESS RECORD("\x0f", "\6") "\0\5\1m\xc0\x0e" ADDRESS);
    struct blob expected = BYTES(HEAD("\1", "\0") RECORD("\x0f", "\x0a") "\0\5\1m\4test\0");
    uint8_t reply[512];

    assert_int_equal(copy(response, expected.size, reply), expected.size);
    assert_memory_equal(reply, expected.data, expected.size);
    assert_int_equal(copy(response, expected.size - 1, reply), BYTES(HEAD("\0", "\0")).size);
    assert_memory_equal(reply, "id\x86\0\0\1\0\0", 8);
}

TEST(a_malformed_response_gives_nothing)
{
    const struct blob responses[] = {
        BYTES(HEAD("\1", "\0")),
        BYTES(HEAD("\1", "\0") RECORD("\x0f", "\4") "\0\5\xc0\x26"), /* points to itself */
        BYTES(HEAD("\1", "\0") RECORD("\x0f", "\4") "\0\5\xc0\xff"), /* and past the end */
        BYTES(HEAD("\1", "\0") RECORD("\x0f", "\4") "\0\5\1m\0"),    /* is longer than its record */
    };
    uint8_t reply[512];

    ARRAY_EACH (response, responses)
        assert_int_equal(copy(*response, sizeof(reply), reply), 0);
}

TEST(no_type_that_holds_an_address_is_fetched)
{
    static const uint16_t refused[] = {0, ns_t_a, ns_t_aaaa, ns_t_wks, ns_t_any, ns_t_axfr, 64, 65};

    ARRAY_EACH (type, refused)
        assert_false(dns_type_is_fetched(*type));
    assert_true(dns_type_is_fetched(ns_t_srv) && dns_type_is_fetched(ns_t_txt));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_records_asked_for_are_taken_and_their_names_are_spelt_out),
        cmocka_unit_test(a_malformed_response_gives_nothing),
        cmocka_unit_test(no_type_that_holds_an_address_is_fetched),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
