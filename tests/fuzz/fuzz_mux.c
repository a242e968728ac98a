/* What a guest sends its relay, and what the supervisor then gets from the relay. */
#include <signal.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "fuzz.h"
#include "vm/host/relay.h"

#define STEPS_MAX 64

enum {
    CHANNEL,
    WIRE,
    FILES,
    PACKETS,
    NOTICES,
    OPENED,
    PAIRS
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ours[PAIRS], theirs[PAIRS], ends[2], result = 0;
    struct vm_relay relay;
    struct mux_stream *stream;
    struct frame frame;

    signal(SIGPIPE, SIG_IGN);
    for (int i = 0; i < PAIRS; i++) {
        REQUIRE(socketpair(AF_UNIX, i < FILES || i == OPENED ? SOCK_STREAM : SOCK_SEQPACKET, 0,
                           ends) == 0);
        ours[i] = ends[0];
        theirs[i] = ends[1];
    }
    REQUIRE(vm_relay_open(&relay, (struct relay_ends){theirs[CHANNEL], theirs[WIRE], theirs[FILES],
                                                      theirs[PACKETS], theirs[NOTICES]}) == 0);
    REQUIRE(channel_send(ours[CHANNEL], &(struct frame){FRAME_CONNECT, .fds = {theirs[OPENED]},
                                                        .fd_count = 1}) == 0);
    close(theirs[OPENED]);
    REQUIRE(vm_relay_step(&relay, 0) == 0);
    send(ours[WIRE], data, size, MSG_DONTWAIT);
    shutdown(ours[WIRE], SHUT_WR);
    for (int step = 0; result == 0; step++) {
        REQUIRE(step < STEPS_MAX);
        result = vm_relay_step(&relay, 0);
        TAILQ_FOREACH(stream, &relay.mux.streams, siblings)
        REQUIRE(stream->credit <= MUX_WINDOW && stream->queued <= (size_t)3 * MUX_WINDOW);
    }
    REQUIRE(result == -EPIPE || result == -EPROTO);
    vm_relay_close(&relay);
    for (; channel_receive(ours[CHANNEL], &frame) == 0; frame_release(&frame))
        REQUIRE(frame.type < MUX_DATA && frame.size <= MUX_MESSAGE_MAX && !frame.fd_count);
    ARRAY_EACH (fd, ours)
        close(*fd);
    return 0;
}
