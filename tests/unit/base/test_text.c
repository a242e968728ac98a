#include "../unit.h"

#include "base/path.h"

TEST(escaping_keeps_text_and_defuses_the_rest)
{
    static const char *const cases[][2] = {
        {"plain été 日本", "plain été 日本"}, {"a\nb\033[2J\177", "a\\x0ab\\x1b[2J\\x7f"},
        {"back\\x0a", "back\\\\x0a"},         {"\377\303", "\\xff\\xc3"},
        {"\300\257", "\\xc0\\xaf"},           {"\355\240\200", "\\xed\\xa0\\x80"},
        {"\302\233", "\\xc2\\x9b"},           {"\342\200\250", "\\xe2\\x80\\xa8"},
    };

    ARRAY_EACH (pair, cases) {
        SCOPED_FREE char *escaped = text_escape((*pair)[0]);

        assert_string_equal(escaped, (*pair)[1]);
    }
}

TEST(only_a_whole_percent_escape_is_decoded)
{
    const struct blob text = {"%fF%4g%%41%41", 12};
    char plain[16] = "", *end = plain;

    for (size_t at = 0; at < text.size;)
        *end++ = (char)percent_decode_next(text, &at);
    assert_string_equal(plain, "\377%4g%A%4");
}

TEST(only_a_whole_byte_order_mark_counts)
{
    assert_int_equal(byte_order_mark_size(blob_of("\357\273\277a")), 3);
    assert_int_equal(byte_order_mark_size((struct blob){"\357\273\277", 2}), 0);
    assert_int_equal(byte_order_mark_size(blob_of("a\357\273\277")), 0);
}

TEST(words_match_whole)
{
    assert_true(text_has_word("cpuset cpu io", ' ', "cpu"));
    assert_false(text_has_word("cpuset io", ' ', "cpu"));
    assert_false(text_has_word("cpu io", ' ', "cpu io"));
    assert_true(text_has_word("", ',', ""));
}

TEST(a_folder_holds_only_whole_names)
{
    assert_true(path_within("/a/b", "/a") && path_within("/a", "/a") && path_within("/a", "/"));
    assert_false(path_within("/ab", "/a") || path_within("/", "/a"));
    assert_true(path_compare("/a/z", "/a b") < 0 && path_compare("/a", "/a/b") < 0);
}

TEST(errors_gain_context_on_the_way_up)
{
    errno = ENOENT;
    assert_int_equal(fail_errno("cannot open %s", "x"), -ENOENT);
    assert_int_equal(fail_within(-ENOENT, "the policy"), -ENOENT);
    assert_string_equal(error_message(), "the policy: cannot open x: No such file or directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escaping_keeps_text_and_defuses_the_rest),
        cmocka_unit_test(only_a_whole_percent_escape_is_decoded),
        cmocka_unit_test(only_a_whole_byte_order_mark_counts),
        cmocka_unit_test(words_match_whole),
        cmocka_unit_test(a_folder_holds_only_whole_names),
        cmocka_unit_test(errors_gain_context_on_the_way_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
