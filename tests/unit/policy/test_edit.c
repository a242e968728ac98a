#include "policy/edit.h"

#include "../unit.h"

static struct arena arena;

static void check(const char *before, const char *rule, const char *after)
{
    struct blob edited;

    assert_ok(policy_text_allow(&arena, "p", blob_of(before), rule, &edited));
    assert_string_equal(edited.data, after);
    assert_ok(policy_text_allow(&arena, "p", edited, rule, &edited));
    assert_string_equal(edited.data, after);
}

#define ADDS(before, after) check(before, "n.test:1", after)

TEST(a_block_list_gets_a_line)
{
    ADDS("net:\n  allow:\n  - a.test # why\n\n# next\nlevel: low\n",
         "net:\n  allow:\n  - a.test # why\n  - n.test:1\n\n# next\nlevel: low\n");
    ADDS("\ufeffnet:\r\n allow:\r\n   - 'a.test'",
         "\ufeffnet:\r\n allow:\r\n   - 'a.test'\r\n   - n.test:1");
    ADDS("net:\r  allow:\r  - a.test\r", "net:\r  allow:\r  - a.test\r  - n.test:1\r");
    ADDS("net:\n  allow:\n  - >- # folded\n    a.test\n",
         "net:\n  allow:\n  - n.test:1\n  - >- # folded\n    a.test\n");
    check("net:\n  allow:\n  - a.test\n", "[2001:db8::1]:80",
          "net:\n  allow:\n  - a.test\n  - \"[2001:db8::1]:80\"\n");
}

TEST(a_list_in_brackets_gets_an_item)
{
    ADDS("net: {allow: []}", "net: {allow: [\"n.test:1\"]}");
    ADDS("{env: {É: é}, net: {allow: [a.test, ]}}",
         "{env: {É: é}, net: {allow: [a.test, \"n.test:1\", ]}}");
    ADDS("net:\n  allow: [\n    a.test  # why\n  ]\n",
         "net:\n  allow: [\n    a.test,  # why\n    \"n.test:1\"\n  ]\n");
    ADDS("{\"net\": {\"allow\": [\n\t\"a.test\"\n]}}\n",
         "{\"net\": {\"allow\": [\n\t\"a.test\",\n\t\"n.test:1\"\n]}}\n");
}

TEST(one_value_or_none_becomes_a_list)
{
    ADDS("net:\n  allow: GET,HEAD https://a.test/ # why\n",
         "net:\n  allow: [\"GET,HEAD https://a.test/\", \"n.test:1\"] # why\n");
    ADDS("net:\n  allow: # later\n  deny: []\n",
         "net:\n  allow: # later\n    - n.test:1\n  deny: []\n");
    ADDS("{\"net\": {\"allow\": null}}", "{\"net\": {\"allow\": [\"n.test:1\"]}}");
}

TEST(missing_keys_are_added_in_the_files_style)
{
    ADDS("files:\n    read: [a]\n# end",
         "files:\n    read: [a]\n# end\nnet:\n    allow:\n        - n.test:1");
    ADDS("---\nversion: 1\n...\n", "---\nnet:\n  allow:\n    - n.test:1\nversion: 1\n...\n");
    ADDS("net:\nlevel: low\n", "net:\n  allow:\n    - n.test:1\nlevel: low\n");
    ADDS("net: # ours\n  # why\n  deny: [a.test]\n",
         "net: # ours\n  allow:\n    - n.test:1\n  # why\n  deny: [a.test]\n");
    ADDS("net: {}\n", "net: {allow: [\"n.test:1\"]}\n");
    ADDS("{\n  \"version\": 1\n}\n",
         "{\n  \"net\": {\"allow\": [\"n.test:1\"]},\n  \"version\": 1\n}\n");
    ADDS("{\"net\": null}", "{\"net\": {\"allow\": [\"n.test:1\"]}}");
}

TEST(what_cannot_be_added_to_is_refused)
{
    struct blob out;

    assert_refused(policy_text_allow(&arena, "p", blob_of("nett: {}"), "a.test", &out), "p:1:1");
    assert_refused(
        policy_text_allow(&arena, "p", blob_of("net:\n  allow: >-\n    b.test\n"), "a.test", &out),
        "laid out");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_list_gets_a_line),
        cmocka_unit_test(a_list_in_brackets_gets_an_item),
        cmocka_unit_test(one_value_or_none_becomes_a_list),
        cmocka_unit_test(missing_keys_are_added_in_the_files_style),
        cmocka_unit_test(what_cannot_be_added_to_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
