#include "../unit.h"

#include "base/shortage.h"

static int look_up(const void *allocated)
{
    NEED(allocated);
    return -ENOENT;
}

static int take_failure_for_absence(const void *allocated)
{
    return look_up(allocated) == 0;
}

TEST(a_step_fails_if_it_passed_over_a_failed_allocation)
{
    assert_int_equal(UNLESS_SHORT(take_failure_for_absence("")), 0);
    assert_refused(UNLESS_SHORT(take_failure_for_absence(NULL)), "out of memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_fails_if_it_passed_over_a_failed_allocation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
