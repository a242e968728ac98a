#include "vm/host/relay.h"

#include <limits.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fd.h"

/* How the init's side would use the descriptor. Pipes keep their order only if they stay one. */
static int find_use(int fd, struct stat *before)
{
    int mode = fcntl(fd, F_GETFL) & O_ACCMODE;
    struct stat status;

    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at a stream");
    bool same = mode == O_WRONLY && status.st_ino == before->st_ino;
    *before = mode == O_WRONLY ? status : (struct stat){0};
    return same ? 0
                : (mode != O_WRONLY ? STREAM_READS : 0) | (mode != O_RDONLY ? STREAM_WRITES : 0);
}

static int open_streams(struct vm_relay *relay, struct frame *frame)
{
    struct stat before = {0};

    for (size_t i = 0; i < frame->fd_count; i++) {
        int use = find_use(frame->fds[i], &before);
        struct stream *stream;

        TRY(use);
        if (++relay->last_stream < STREAM_FIRST_OPENED)
            return fail(EOVERFLOW, "the sandbox has had too many streams; start a new one");
        TRY(wire_send(&relay->wire,
                      (struct frame){.type = WIRE_OPEN, .id = relay->last_stream, .value = use}));
        if (!use)
            continue;
        TRY(wire_add(&relay->wire, relay->last_stream, fd_take(&frame->fds[i]), use, &stream));
        stream->prompt = frame->type == FRAME_SPAWN;
    }
    return 0;
}

static int on_channel(struct wire *wire)
{
    SCOPED(frame_release) struct frame frame = {0};
    int result = channel_receive(TAILQ_FIRST(&wire->streams)->fd, &frame);
    struct timespec now;

    if (result < 0)
        return fail(-result, "cannot hear the supervisor");
    /* A guest may have waited in a pool, or through a sleep of the host's. */
    if (frame.type == FRAME_SPAWN && clock_gettime(CLOCK_REALTIME, &now) == 0)
        TRY(wire_send(wire,
                      (struct frame){WIRE_CLOCK, .size = sizeof(now), .bytes = (char *)&now}));
    TRY(open_streams((struct vm_relay *)wire, &frame));
    return wire_send(wire, frame);
}

static int on_frame(struct wire *wire, const struct frame *frame)
{
    if (frame->type >= WIRE_DATA)
        return fail(EPROTO, "the guest broke the rules of its link: a message is unknown");
    return wire_deliver(wire, frame);
}

int relay_open(struct vm_relay *relay, struct relay_ends ends)
{
    *relay = (struct vm_relay){.wire = {ends.wire, WIRE_MESSAGE_MAX, on_channel, on_frame},
                               .notices = ends.notices,
                               .last_stream = STREAM_FIRST_OPENED - 1};
    return wire_open(&relay->wire, ends.channel, ends.files, ends.packets);
}

void relay_close(struct vm_relay *relay)
{
    wire_close(&relay->wire);
    fd_close(&relay->notices);
}

int relay_step(struct vm_relay *relay, int patience)
{
    struct pollfd notices = {relay->notices, POLLIN, 0};
    char path[PATH_MAX];

    TRY(wire_step(&relay->wire, &notices, 1, patience));
    if (!notices.revents)
        return 0;
    ssize_t size = read(relay->notices, path, sizeof(path));
    if (size <= 0)
        return fail(ECHILD, "the sandbox's file server ended");
    if (!wire_has_room(&relay->wire))
        return 0;
    return wire_deliver(&relay->wire, &(struct frame){FRAME_MAY_READ, .size = size, .bytes = path});
}
