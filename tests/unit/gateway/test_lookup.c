#include "gateway/lookup.h"

#include <fcntl.h>
#include <unistd.h>

#include "../unit.h"
#include "gateway/report.h"

#define QUERY(name) "id\1\0\0\1\0\0\0\0\0\0" name "\0\0\1\0\1"
#define ASK(name, reported) ask((struct blob){QUERY(name), sizeof(QUERY(name)) - 1}, reported)

static struct gateway pod = {.names_file = -1};
static int events[2];

static enum dns_code ask(struct blob query, bool reported)
{
    uint8_t reply[DNS_REPLY_MAX];
    struct lookup lookup;

    lookup_begin(&lookup, &pod, query, NULL);
    assert_true(lookup_advance(&lookup));
    assert_true(lookup_answer(&lookup, reply, sizeof(reply)) >= query.size);
    lookup_end(&lookup);
    report_flush(&pod);
    assert_int_equal(read(events[0], (char[4096]){0}, 4096) > 0, reported);
    return reply[3] & 0xf;
}

TEST(a_pod_is_told_whether_a_listed_name_exists)
{
    struct answer found = {.count = 1}, missing = {.missing = true};

    pod.loop = event_base_new();
    assert_ok(pipe2(events, O_NONBLOCK));
    assert_ok(report_open(&pod, events[1]));
    assert_ok(names_open(&pod));
    pod.cluster = "k";
    assert_ok(
        egress_add(&pod.arena, &pod.egress, (struct egress_rule){.text = "*.a", .label = "r"}));
    names_get(&pod, "x.a")->answer = &found;
    names_get(&pod, "y.a")->answer = &missing;

    assert_int_equal(ASK("\1x\1a", true), DNS_OK);
    assert_int_equal(ASK("\1y\1a", false), DNS_NO_SUCH_NAME);
    assert_int_equal(ASK("\1z\1a", false), DNS_SERVER_FAILURE);
    assert_int_equal(ASK("\1x\1a\3svc\1k", false), DNS_NO_SUCH_NAME);
    assert_int_equal(ASK("\1x\1b", true), DNS_NO_SUCH_NAME);
    assert_int_equal(pod.bytes_out, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pod_is_told_whether_a_listed_name_exists),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
