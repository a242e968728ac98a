#include "../unit.h"

#include "sandbox/record.h"

#define BLOB(text) ((struct blob){text, sizeof(text) - 1})

/* Every later release must still read this. */
TEST(format_1_is_read_up_to_where_it_was_cut)
{
    SCOPED_ARENA arena = {0};
    entry_list entries = {0};

    assert_ok(
        record_parse(&arena,
                     BLOB("bailey-record-1\0cgroup\0/a\0folder\0/b\nc\0watched\0/d\0reown\0/e\0"
                          "folder\0/cut sho"),
                     &entries));
    assert_int_equal(entries.count, 4);
    for (size_t i = 0; i < entries.count; i++)
        assert_int_equal(entries.at[i].kind, i);
    assert_string_equal(entries.at[1].path, "/b\nc");
}

TEST(what_is_unknown_is_left_alone)
{
    SCOPED_ARENA arena = {0};
    entry_list entries = {0};

    assert_refused(record_parse(&arena, BLOB("bailey-record-2\0"), &entries), "format");
    assert_refused(record_parse(&arena, BLOB("bailey-record-1\0disk\0/a\0"), &entries), "disk");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(format_1_is_read_up_to_where_it_was_cut),
        cmocka_unit_test(what_is_unknown_is_left_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
