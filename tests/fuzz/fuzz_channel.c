/* The stream between a supervisor and an init or a file worker, as each end reads it. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "sandbox/frame_link.h"

static void check_round_trip(const struct frame *frame)
{
    SCOPED(frame_release) struct frame again = {0};
    struct spawn_request request;
    struct tree_entry entry, twin;

    REQUIRE(frame->bytes[frame->size] == '\0' && frame_result(frame) >= -ERRNO_MAX);
    if (entry_unpack(frame, &entry) == 0) {
        REQUIRE(entry_pack(&entry, &again) == 0 && entry_unpack(&again, &twin) == 0);
        REQUIRE(again.size == frame->size && text_is(entry.path, twin.path) &&
                entry.mode == twin.mode);
    } else if (spawn_request_unpack(frame, &request) == 0) {
        REQUIRE(spawn_request_pack(&request, &again) == 0 && again.size == frame->size);
        REQUIRE(memcmp(again.bytes, frame->bytes, again.size) == 0);
        free(request.arguments);
    }
}

static int stream_of(const uint8_t *data, size_t size)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    send(ends[0], data, size, MSG_DONTWAIT);
    close(ends[0]);
    return ends[1];
}

static void on_frame(void *context, int result, const struct frame *frame)
{
    if (frame)
        check_round_trip(frame);
    if (result < 0)
        frame_link_close(context);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct event_base *loop;
    struct frame_link link = {.on_frame = on_frame, .context = &link};
    SCOPED_FD stream = stream_of(data, size);

    for (struct frame frame; channel_receive(stream, &frame) == 0; frame_release(&frame))
        check_round_trip(&frame);
    REQUIRE(loop || loop_open(true, &loop) == 0);
    REQUIRE(frame_link_open(&link, loop, stream_of(data, size)) == 0);
    event_base_dispatch(loop);
    REQUIRE(!link.readable);
    return 0;
}
