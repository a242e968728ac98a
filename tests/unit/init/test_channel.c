#include "../unit.h"

#include <sys/socket.h>
#include <unistd.h>

#include "init/channel.h"

TEST(a_command_crosses_the_channel_with_its_descriptor)
{
    struct spawn_request sent = {.terms.streams = {STREAM_NULL, STREAM_PASSED, STREAM_TERMINAL},
                                 .folder = "/here",
                                 .program = "/bin/x",
                                 .arguments = (char *[]){"x", "", NULL},
                                 .variables = (char *[]){"A=1", NULL}};
    struct frame out = {.id = 7, .fds = {STDERR_FILENO}, .fd_count = 1}, in;
    struct spawn_request got;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(spawn_request_pack(&sent, &out), 0);
    assert_int_equal(channel_send(ends[0], &out), 0);
    assert_int_equal(channel_receive(ends[1], &in), 0);
    assert_int_equal(spawn_request_unpack(&in, &got), 0);
    assert_string_equal(got.folder, "/here");
    assert_string_equal(got.arguments[1], "");
    assert_string_equal(got.variables[0], "A=1");
    assert_true(!got.arguments[2] && !got.variables[1] && in.fd_count == 1 && in.id == 7);
    free(got.arguments);

    for (; in.size--;)
        assert_int_equal(spawn_request_unpack(&in, &got), -EBADMSG);
    frame_release(&in);
    free(out.bytes);
    close(ends[0]);
    assert_int_equal(channel_receive(ends[1], &in), -EPIPE);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_crosses_the_channel_with_its_descriptor),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
