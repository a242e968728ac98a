#include "gateway/range.h"

#include "../unit.h"

/* The client's Content-Range, or the error, for a response with one field and 1,000 bytes. */
static const char *answer(struct arena *arena, const char *method, const char *asked, int status,
                          const char *name, const char *value)
{
    struct flow request = {.arena = arena, .method = method};
    struct flow response = {.arena = arena, .status = status, .length = 1000};
    struct range range = {0};

    assert_ok(flow_set(&request, "Range", asked));
    assert_ok(flow_set(&response, name, value));
    assert_ok(range_widen(&range, &request));
    if (range_narrow(&range, &response) < 0)
        return "refused";
    return flow_get(&response, "content-range") ?: "whole";
}

TEST(a_part_goes_on_only_if_it_came_with_its_margins)
{
    static const struct {
        const char *method, *asked;
        int status;
        const char *name, *value, *expected;
    } cases[] = {
        {"GET", "bytes=5-9", 206, "Content-Range", "bytes 0-999/1000", "bytes 5-9/1000"},
        {"GET", "bytes=5-9", 206, "Content-Range", "bytes 5-999/1000", "refused"},
        {"GET", "bytes=5-9", 206, "Content-Range", "bytes 0-9/1000", "refused"},
        {"GET", "bytes=5-9", 206, "Content-Range", "bytes 0-999/*", "refused"},
        {"GET", "bytes=5-9", 206, "Content-Type", "multipart/byteranges; boundary=a", "refused"},
        {"GET", "bytes=5-9", 206, "Content-Type", "text/plain", "refused"},
        {"GET", "bytes=5-9", 200, "Accept-Ranges", "bytes", "bytes 5-9/1000"},
        {"GET", "bytes=5-9", 200, "Accept-Ranges", "none", "whole"},
        {"GET", "0-9", 206, "Content-Range", "0-9/*", "0-9/*"},
        {"GET", "0-9", 206, "Content-Range", "bytes 0-9/1000", "refused"},
        {"GET", "0-9", 200, "Content-Range", "bytes 0-9/1000", "refused"},
        {"POST", "bytes=5-9", 206, "Content-Range", "bytes 5-9/1000", "refused"},
        {"PUT", "bytes=5-9", 201, "Content-Range", "bytes 5-9/1000", "bytes 5-9/1000"},
    };

    ARRAY_EACH (each, cases) {
        SCOPED_ARENA arena = {0};

        assert_string_equal(
            answer(&arena, each->method, each->asked, each->status, each->name, each->value),
            each->expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_part_goes_on_only_if_it_came_with_its_margins),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
