#include "../unit.h"

#include "policy/values.h"

struct value_case {
    int (*parse)(const char *text, uint64_t *value);
    const char *text;
    uint64_t value;
};

TEST(values_as_people_write_them)
{
    static const struct value_case cases[] = {
        {parse_memory, "512M", 512 << 20},
        {parse_memory, "512m", 512 << 20},
        {parse_memory, "512MiB", 512 << 20},
        {parse_memory, "512 MB", 512 << 20},
        {parse_memory, "1.5Gi", 1536 << 20},
        {parse_disk, "65536", 65536},
        {parse_duration, "30", 30000},
        {parse_duration, "0.5s", 500},
        {parse_duration, "250ms", 250},
        {parse_duration, "1h30m", 5400000},
        {parse_duration, "2 minutes", 120000},
        {parse_cpus, "0.5", 500},
        {parse_cpus, ".29", 290},
        {parse_cpus, "250m", 250},
        {parse_pids, "256", 256},
        {parse_pids, "256.0", 256},
        {parse_cpus, "5E-01", 500},
        {parse_boolean, "Yes", 1},
        {parse_boolean, "false", 0},
    };

    ARRAY_EACH (one, cases) {
        uint64_t value = UINT64_MAX;

        assert_ok(one->parse(one->text, &value));
        assert_int_equal(value, one->value);
    }
}

TEST(what_is_unclear_is_refused_and_quoted)
{
    static const struct value_case cases[] = {
        {parse_memory, "512", 0},       {parse_memory, "-1G", 0},       {parse_memory, "1,5G", 0},
        {parse_memory, "0x400M", 0},    {parse_memory, "99999999T", 0}, {parse_memory, "M", 0},
        {parse_duration, "0", 0},       {parse_duration, "1m30", 0},    {parse_duration, "1:30", 0},
        {parse_cpus, "0", 0},           {parse_cpus, "50%", 0},         {parse_pids, "1.5", 0},
        {parse_pids, "0", 0},           {parse_boolean, "maybe", 0},    {parse_level, "max", 0},
        {parse_boolean, "true yes", 0},
    };

    ARRAY_EACH (one, cases) {
        uint64_t value = 7;

        assert_refused(one->parse(one->text, &value), one->text);
        assert_int_equal(value, 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_as_people_write_them),
        cmocka_unit_test(what_is_unclear_is_refused_and_quoted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
