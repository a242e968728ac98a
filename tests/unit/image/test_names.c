#include "../unit.h"

#include "enforce/subordinate.h"
#include "image/reference.h"
#include "unpack/extract.h"

#define DIGEST "sha256:ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"

TEST(an_image_s_name_means_what_it_does_to_docker)
{
    static const char *const names[][2] = {
        {"python", "docker.io/library/python:latest"},
        {"python:3.12", "docker.io/library/python:3.12"},
        {"team/app", "docker.io/team/app:latest"},
        {"index.docker.io/python", "docker.io/library/python:latest"},
        {"docker://localhost/app", "localhost/app:latest"},
        {"host:5000/app", "host:5000/app:latest"},
        {"host:5000", "docker.io/library/host:5000"},
        {"[::1]:5000/a/b:V_1", "[::1]:5000/a/b:V_1"},
        {"example.com/app:1@" DIGEST, "example.com/app@" DIGEST},
    };
    static const char *const wrong[] = {"",      "-app", "App",  "a//b", "a/../b",      "app:",
                                        "app:-", "a b",  "app/", "/app", "app@sha256:1"};
    SCOPED_ARENA arena = {0};
    struct reference read;

    ARRAY_EACH (name, names) {
        assert_ok(reference_parse(&arena, (*name)[0], &read));
        assert_string_equal(read.whole, (*name)[1]);
    }
    ARRAY_EACH (name, wrong)
        assert_refused(reference_parse(&arena, *name, &read), "is not an image's name");
}

TEST(an_entry_of_a_layer_stays_below_the_root)
{
    static const struct {
        const char *name, *path;
        int meaning;
    } entries[] = {
        {"./usr//bin/", "/usr/bin", ENTRY_IS_FILE},
        {"../../etc/passwd", "/etc/passwd", ENTRY_IS_FILE},
        {"a/..", "/", ENTRY_IS_ROOT},
        {"a/.wh.b", "/a/b", ENTRY_IS_WHITEOUT},
        {"a/.wh..wh..opq", "/a", ENTRY_IS_OPAQUE},
        {".wh..wh..opq", "/", ENTRY_IS_OPAQUE},
    };
    SCOPED_ARENA arena = {0};
    char *path;

    ARRAY_EACH (entry, entries) {
        assert_int_equal(extract_read_name(&arena, entry->name, &path), entry->meaning);
        assert_string_equal(path, entry->path);
    }
    assert_refused(extract_read_name(&arena, "a/.wh...", &path), "whiteout of nothing");
}

TEST(a_user_s_longest_range_of_ids_is_chosen)
{
    const char *text = "# a comment\nbuilders:1:90000\nbuilder:200000:10\n1000:300000:2000\n"
                       "builder:4294967290:5000\nbuilder:0:9000\nbuilder:400000:3000x\n";
    unsigned first;

    assert_int_equal(subordinate_range_parse(text, "builder", 1000, &first), 2000);
    assert_int_equal(first, 300000);
    assert_int_equal(subordinate_range_parse(text, "builder", 1001, &first), 10);
    assert_int_equal(subordinate_range_parse(text, "builders", 1002, &first), ID_BLOCK - 1);
    assert_int_equal(subordinate_range_parse(text, "build", 100, &first), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_image_s_name_means_what_it_does_to_docker),
        cmocka_unit_test(an_entry_of_a_layer_stays_below_the_root),
        cmocka_unit_test(a_user_s_longest_range_of_ids_is_chosen),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
