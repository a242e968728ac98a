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
        struct mux_stream *stream;

        TRY(use);
        if (++relay->last_stream < STREAM_FIRST_OPENED)
            return fail(EOVERFLOW, "the sandbox has had too many streams; start a new one");
        TRY(mux_send(&relay->mux,
                     (struct frame){.type = MUX_OPEN, .id = relay->last_stream, .value = use}));
        if (!use)
            continue;
        TRY(mux_add(&relay->mux, relay->last_stream, fd_take(&frame->fds[i]), use, &stream));
        stream->prompt = frame->type == FRAME_SPAWN;
    }
    return 0;
}

static int on_channel(struct mux *mux)
{
    SCOPED(frame_release) struct frame frame = {0};
    int result = channel_receive(TAILQ_FIRST(&mux->streams)->fd, &frame);
    struct timespec now;

    if (result < 0)
        return fail(-result, "cannot hear the supervisor");
    /* A guest may have waited in a pool, or through a sleep of the host's. */
    if (frame.type == FRAME_SPAWN && clock_gettime(CLOCK_REALTIME, &now) == 0)
        TRY(mux_send(mux, (struct frame){MUX_CLOCK, .size = sizeof(now), .bytes = (char *)&now}));
    TRY(open_streams((struct vm_relay *)mux, &frame));
    return mux_send(mux, frame);
}

static int on_frame(struct mux *mux, const struct frame *frame)
{
    if (frame->type >= MUX_DATA)
        return fail(EPROTO, "the guest broke the rules of its link: a message is unknown");
    return mux_deliver(mux, frame);
}

int vm_relay_open(struct vm_relay *relay, struct relay_ends ends)
{
    *relay =
        (struct vm_relay){.mux = {ends.wire, MUX_MESSAGE_MAX, on_channel, .on_frame = on_frame},
                          .notices = ends.notices,
                          .last_stream = STREAM_FIRST_OPENED - 1};
    return mux_open(&relay->mux, ends.channel, ends.files, ends.packets);
}

void vm_relay_close(struct vm_relay *relay)
{
    mux_close(&relay->mux);
    fd_close(&relay->notices);
}

int vm_relay_step(struct vm_relay *relay, int patience)
{
    struct pollfd notices = {relay->notices, POLLIN, 0};
    char path[PATH_MAX];

    TRY(mux_step(&relay->mux, &notices, 1, patience));
    if (!notices.revents)
        return 0;
    ssize_t size = read(relay->notices, path, sizeof(path));
    if (size <= 0)
        return fail(ECHILD, "the sandbox's file server ended");
    if (!mux_has_room(&relay->mux))
        return 0;
    return mux_deliver(&relay->mux, &(struct frame){FRAME_MAY_READ, .size = size, .bytes = path});
}
