#include "../unit.h"

#include "gateway/cluster.h"

#define WEB "web.site.svc.cluster.local"

TEST(only_a_search_domain_completes_a_name)
{
    const struct gateway pod = {.cluster = "cluster.local"}, sandbox = {0};

    assert_true(cluster_means(&pod, "web", WEB) && cluster_means(&pod, "web.site", WEB));
    assert_true(cluster_means(&pod, "web.site.svc", WEB) && cluster_means(&sandbox, WEB, WEB));
    assert_false(cluster_means(&pod, "we", WEB) || cluster_means(&pod, "", WEB));
    assert_false(cluster_means(&pod, "web.site.svc.cluster", WEB));
    assert_false(cluster_means(&pod, "a.test", "a.test.b.test") ||
                 cluster_means(&sandbox, "web", WEB));
    assert_true(cluster_has(&pod, WEB));
    assert_false(cluster_has(&pod, "mycluster.local") || cluster_has(&sandbox, WEB));
}

TEST(only_the_search_for_an_allowed_name_goes_unreported)
{
    struct gateway pod = {.cluster = "cluster.local"};
    SCOPED_ARENA arena = {0};

    assert_ok(egress_add(&arena, &pod.egress, (struct egress_rule){.text = "a.test"}));
    assert_true(cluster_is_searching(&pod, "a.test.site.svc.cluster.local"));
    assert_true(cluster_is_searching(&pod, "a.test.cluster.local"));
    assert_false(cluster_is_searching(&pod, "b.test.svc.cluster.local"));
    assert_false(cluster_is_searching(&pod, "a.test.b.test"));
}

TEST(a_clusters_name_may_be_private_and_nothing_nearer)
{
    static const uint32_t refused[] = {BLY_IPV4(127, 0, 0, 1), BLY_IPV4(169, 254, 1, 1),
                                       BLY_IPV4(100, 100, 100, 200)};
    struct bly_destination to = {bly_from_ipv4(BLY_BE32(BLY_IPV4(10, 0, 0, 1))), 80, BLY_TCP, {0}};
    const struct egress none = {0};

    assert_true(egress_decide_resolved(&none, WEB, true, &to).allowed);
    assert_false(egress_decide_resolved(&none, WEB, false, &to).allowed);
    ARRAY_EACH (address, refused) {
        to.address = bly_from_ipv4(BLY_BE32(*address));
        assert_false(egress_decide_resolved(&none, WEB, true, &to).allowed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_search_domain_completes_a_name),
        cmocka_unit_test(only_the_search_for_an_allowed_name_goes_unreported),
        cmocka_unit_test(a_clusters_name_may_be_private_and_nothing_nearer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
