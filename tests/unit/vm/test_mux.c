#include "../unit.h"

#include <signal.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "vm/mux.h"

#define STREAMS 3
#define TOTAL (4UL * MUX_WINDOW)

struct mux_end {
    struct mux mux;
    int idle[3]; /* the far ends of its fixed streams */
    int streams[STREAMS];
};

static int other_end(int *kept)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    *kept = ends[0];
    return ends[1];
}

static void open_end(struct mux_end *end, int wire)
{
    end->mux = (struct mux){.fd = wire, .size_max = MUX_MESSAGE_MAX};
    assert_ok(mux_open(&end->mux, other_end(&end->idle[0]), other_end(&end->idle[1]),
                       other_end(&end->idle[2])));
    for (int i = 0; i < STREAMS; i++)
        assert_ok(mux_add(&end->mux, STREAM_FIRST_OPENED + i, other_end(&end->streams[i]),
                          STREAM_BOTH, NULL));
}

static void close_end(struct mux_end *end)
{
    mux_close(&end->mux);
    ARRAY_EACH (fd, end->idle)
        close(*fd);
    ARRAY_EACH (fd, end->streams)
        close(*fd);
}

static void move_some(struct mux_end *ends, int stream, size_t size, bool writes, size_t *done)
{
    char bytes[100000];

    size = size < TOTAL - *done || !writes ? size : TOTAL - *done;
    for (size_t i = 0; writes && i < size; i++)
        bytes[i] = (char)((*done + i) % 251);
    ssize_t moved = writes ? write(ends[0].streams[stream], bytes, size)
                           : read(ends[1].streams[stream], bytes, size);
    for (ssize_t i = 0; !writes && i < moved; i++)
        assert_true(bytes[i] == (char)((*done + i) % 251));
    *done += moved > 0 ? moved : 0;
}

TEST(streams_arrive_whole_and_one_that_stalls_holds_up_no_other)
{
    size_t written[STREAMS] = {0}, got[STREAMS] = {0};
    struct mux_end ends[2];
    uint64_t seed = 1;
    int wire;

    open_end(&ends[0], other_end(&wire));
    open_end(&ends[1], wire);
    for (int turn = 0; got[1] < TOTAL || got[2] < TOTAL; turn++) {
        int stream = (int)pick(&seed, STREAMS);
        bool writes = !stream || pick(&seed, 2);

        assert_true(turn < 100000);
        move_some(ends, stream, 1 + pick(&seed, 99999), writes, &(writes ? written : got)[stream]);
        assert_ok(mux_step(&ends[pick(&seed, 2)].mux, NULL, 0, 0));
    }
    assert_in_range(written[0], MUX_WINDOW, TOTAL - 1);
    shutdown(ends[0].streams[1], SHUT_WR);
    for (int turn = 0; turn < 20; turn++)
        assert_ok(mux_step(&ends[turn % 2].mux, NULL, 0, 0));
    assert_int_equal(read(ends[1].streams[1], &(char){0}, 1), 0);
    assert_int_equal(read(ends[1].streams[2], &(char){0}, 1), -1);
    close_end(&ends[0]);
    close_end(&ends[1]);
}

TEST(a_peer_that_ignores_its_credit_is_refused)
{
    const struct frame_head tiny[] = {{MUX_DATA, STREAM_FIRST_OPENED, 0, sizeof(*tiny)}, {0}};
    struct mux_end end;
    int wire, sent = 0, result = 0;

    open_end(&end, other_end(&wire));
    for (; result == 0 && sent < MUX_WINDOW; sent++) {
        assert_int_equal(write(wire, tiny, sizeof(tiny)), sizeof(tiny));
        result = mux_step(&end.mux, NULL, 0, 0);
    }
    assert_refused(result, "more than it has credit for");
    assert_in_range(sent, MUX_WINDOW / 256, MUX_WINDOW / 64);
    close_end(&end);
    close(wire);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_arrive_whole_and_one_that_stalls_holds_up_no_other),
        cmocka_unit_test(a_peer_that_ignores_its_credit_is_refused),
    };

    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
