#include "vm/mux.h"

#include <sys/param.h>
#include <sys/socket.h>

#include "base/fd.h"

#define OVERHEAD                                                                                   \
    128 /* what a message costs beside its bytes, so that tiny ones are bounded too                \
         */
#define UNSENT_ENOUGH (256 << 10)
#define UNSENT_MAX (4UL * CHANNEL_BYTES_MAX) /* only a peer that has stopped reading gets here */

struct mux_chunk {
    TAILQ_ENTRY(mux_chunk) siblings;
    struct frame frame;
    size_t sent;
};

static int make_room(struct mux_bytes *bytes, size_t more)
{
    size_t used = bytes->end - bytes->start;

    if (bytes->at && bytes->end + more <= bytes->room)
        return 0;
    if (bytes->at)
        memmove(bytes->at, bytes->at + bytes->start, used);
    bytes->start = 0;
    bytes->end = used;
    if (bytes->at && used + more <= bytes->room)
        return 0;
    char *larger = realloc(bytes->at, 2 * (used + more));
    NEED(larger);
    bytes->at = larger;
    bytes->room = 2 * (used + more);
    return 0;
}

static void consume(struct mux_bytes *bytes, size_t size)
{
    if ((bytes->start += size) == bytes->end)
        bytes->start = bytes->end = 0;
}

static int broken(const char *how)
{
    return fail(EPROTO, "the guest broke the rules of its link: %s", how);
}

static struct mux_stream *channel_of(const struct mux *mux)
{
    return TAILQ_FIRST(&mux->streams);
}

int mux_send(struct mux *mux, struct frame frame)
{
    const struct frame_head head = {frame.type, frame.id, frame.value, frame.size};
    struct mux_bytes *out = &mux->out;

    if (out->end - out->start > UNSENT_MAX)
        return broken("it does not read");
    TRY(make_room(out, sizeof(head) + frame.size));
    memcpy(mempcpy(out->at + out->end, &head, sizeof(head)), frame.bytes ?: "", frame.size);
    out->end += sizeof(head) + frame.size;
    if (frame.type < MUX_DATA)
        channel_of(mux)->credit -= frame.size + OVERHEAD;
    return 0;
}

static int tell(struct mux *mux, const struct mux_stream *stream, enum mux_type type, size_t value)
{
    return mux_send(mux, (struct frame){.type = type, .id = stream->id, .value = (int32_t)value});
}

static int add(struct mux *mux, struct mux_stream model, struct mux_stream **out)
{
    struct mux_stream *stream = malloc(sizeof(*stream));

    if (!stream)
        fd_close(&model.fd);
    NEED(stream);
    *stream = model;
    stream->credit = MUX_WINDOW;
    TAILQ_INIT(&stream->queue);
    TAILQ_INSERT_TAIL(&mux->streams, stream, siblings);
    if (out)
        *out = stream;
    return 0;
}

static int stop_blocking(int fd)
{
    return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? fail_errno("cannot set up a stream") : 0;
}

int mux_add(struct mux *mux, uint32_t id, int fd, enum stream_use use, struct mux_stream **out)
{
    TRY(add(mux,
            (struct mux_stream){
                .id = id, .fd = fd, .reads = use & STREAM_READS, .writes = use & STREAM_WRITES},
            out));
    return stop_blocking(fd);
}

/* The channel stays blocking, for channel_receive(). */
int mux_open(struct mux *mux, int channel, int files, int packets)
{
    TAILQ_INIT(&mux->streams);
    TRY(add(mux, (struct mux_stream){.fd = channel, .reads = true, .writes = true}, NULL));
    TRY(mux_add(mux, STREAM_FILES, files, STREAM_BOTH, NULL));
    TRY(mux_add(mux, STREAM_PACKETS, packets, STREAM_BOTH, NULL));
    return stop_blocking(mux->fd);
}

static void dequeue(struct mux_stream *stream)
{
    struct mux_chunk *chunk = TAILQ_FIRST(&stream->queue);

    TAILQ_REMOVE(&stream->queue, chunk, siblings);
    stream->queued -= chunk->frame.size + OVERHEAD;
    frame_release(&chunk->frame);
    free(chunk);
}

static void close_writing(struct mux_stream *stream)
{
    while (stream->queued)
        dequeue(stream);
    stream->writes = false;
    shutdown(stream->fd, SHUT_WR);
}

static void close_reading(struct mux_stream *stream)
{
    stream->reads = false;
    shutdown(stream->fd, SHUT_RD);
}

static void stream_free(struct mux *mux, struct mux_stream *stream)
{
    while (stream->queued)
        dequeue(stream);
    TAILQ_REMOVE(&mux->streams, stream, siblings);
    fd_close(&stream->fd);
    free(stream);
}

void mux_close(struct mux *mux)
{
    for (struct mux_stream *stream = channel_of(mux), *next; stream; stream = next) {
        next = TAILQ_NEXT(stream, siblings);
        stream_free(mux, stream);
    }
    fd_close(&mux->fd);
    free(TAKE(mux->in.at));
    free(TAKE(mux->out.at));
    free(TAKE(mux->watched));
}

/* Returns 1 once the chunk is done with. A packet or an answer that is refused is only lost. */
static int write_chunk(const struct mux_stream *stream, struct mux_chunk *chunk)
{
    const struct frame *frame = &chunk->frame;
    size_t size = frame->size + (stream->id == STREAM_CHANNEL ? sizeof(struct frame_head) : 0);
    ssize_t more = stream->id == STREAM_CHANNEL
                       ? channel_send_more(stream->fd, frame, chunk->sent, MSG_DONTWAIT)
                       : write(stream->fd, frame->bytes + chunk->sent, size - chunk->sent);

    if (more >= 0)
        return (chunk->sent += more) == size;
    if ((stream->id == STREAM_CHANNEL ? -more : errno) == EAGAIN)
        return 0;
    return stream->id == STREAM_FILES || stream->id == STREAM_PACKETS ? 1 : -EPIPE;
}

static int stop(struct mux *mux, struct mux_stream *stream)
{
    if (stream->id == STREAM_CHANNEL)
        return fail(EPIPE, "the init's channel has ended");
    close_writing(stream);
    return tell(mux, stream, MUX_STOP, 0);
}

static int flush(struct mux *mux, struct mux_stream *stream)
{
    int done = 1;

    while (stream->queued && (done = write_chunk(stream, TAILQ_FIRST(&stream->queue))) > 0) {
        stream->passed_on += TAILQ_FIRST(&stream->queue)->frame.size + OVERHEAD;
        dequeue(stream);
    }
    if (done < 0)
        return stop(mux, stream);
    if (stream->passed_on >= (stream->prompt ? 1 : MUX_WINDOW / 4)) {
        TRY(tell(mux, stream, MUX_CREDIT, stream->passed_on));
        stream->passed_on = 0;
    }
    if (stream->ended && !stream->queued)
        close_writing(stream);
    return 0;
}

static int enqueue(struct mux *mux, struct mux_stream *stream, const struct frame *frame)
{
    struct mux_chunk *chunk = calloc(1, sizeof(*chunk));
    char *bytes = chunk ? malloc(frame->size + 1) : NULL;

    if (!bytes)
        free(chunk);
    NEED(bytes);
    chunk->frame = *frame;
    chunk->frame.bytes = memcpy(bytes, frame->bytes ?: "", frame->size);
    TAILQ_INSERT_TAIL(&stream->queue, chunk, siblings);
    stream->queued += frame->size + OVERHEAD;
    return flush(mux, stream);
}

int mux_deliver(struct mux *mux, const struct frame *frame)
{
    return enqueue(mux, channel_of(mux), frame);
}

void mux_acknowledge(struct mux *mux, size_t size)
{
    channel_of(mux)->passed_on += size;
}

bool mux_has_credit(const struct mux *mux)
{
    return channel_of(mux)->credit > 0;
}

bool mux_has_room(const struct mux *mux)
{
    return channel_of(mux)->queued < MUX_WINDOW;
}

bool stream_is_drained(const struct mux_stream *stream)
{
    return stream->credit >= MUX_WINDOW &&
           !(stream->reads && poll(&(struct pollfd){stream->fd, POLLIN, 0}, 1, 0) > 0);
}

static int take_for_stream(struct mux *mux, struct mux_stream *stream, const struct frame *frame)
{
    if (frame->type == MUX_CREDIT) {
        stream->credit = MIN(stream->credit + (uint32_t)frame->value, MUX_WINDOW);
        return 0;
    }
    if (stream->id == STREAM_CHANNEL)
        return broken("the channel takes only frames");
    if (frame->type == MUX_STOP) {
        close_reading(stream);
        stream->credit = MUX_WINDOW;
        return 0;
    }
    if (!stream->writes || stream->ended)
        return 0;
    if (stream->queued >= MUX_WINDOW)
        return broken("it sends more than it has credit for");
    stream->ended = frame->type == MUX_END;
    return stream->ended ? flush(mux, stream) : enqueue(mux, stream, frame);
}

static int take(struct mux *mux, const struct frame *frame)
{
    struct mux_stream *stream = channel_of(mux);

    /* The host's own frames for the supervisor may take up as much again. */
    if (frame->type < MUX_DATA && stream->queued >= 2UL * MUX_WINDOW + mux->size_max)
        return broken("it sends more than it has credit for");
    if (frame->type < MUX_DATA || frame->type > MUX_STOP)
        return mux->on_frame(mux, frame);
    while (stream && stream->id != frame->id)
        stream = TAILQ_NEXT(stream, siblings);
    /* This side may have closed it meanwhile. */
    return stream ? take_for_stream(mux, stream, frame) : 0;
}

static int take_messages(struct mux *mux)
{
    struct mux_bytes *in = &mux->in;

    for (struct frame_head head; in->end - in->start >= sizeof(head);) {
        memcpy(&head, in->at + in->start, sizeof(head));
        if (head.size > mux->size_max)
            return broken("a message is too large");
        if (in->end - in->start < sizeof(head) + head.size)
            break;
        TRY(take(mux, &(struct frame){head.type, head.id, head.value, head.size,
                                      .bytes = in->at + in->start + sizeof(head)}));
        consume(in, sizeof(head) + head.size);
    }
    return 0;
}

/* A guest's port gives a page at a time. */
static int receive(struct mux *mux)
{
    struct mux_bytes *in = &mux->in;
    size_t room = MUX_MESSAGE_MAX;
    ssize_t got;

    TRY(make_room(in, room));
    do {
        if ((got = read(mux->fd, in->at + in->end, room)) > 0) {
            in->end += got;
            room -= got;
        }
    } while (got > 0 && room);
    bool ended = got == 0 || (got < 0 && errno != EAGAIN);
    TRY(take_messages(mux));
    return ended ? fail(EPIPE, "the link to the guest has ended") : 0;
}

static int transmit(struct mux *mux)
{
    struct mux_bytes *out = &mux->out;

    while (out->end) {
        ssize_t sent = write(mux->fd, out->at + out->start, out->end - out->start);

        if (sent < 0)
            return errno == EAGAIN ? 0 : fail(EPIPE, "the link to the guest has ended");
        consume(out, sent);
    }
    return 0;
}

static int read_stream(struct mux *mux, struct mux_stream *stream)
{
    struct mux_bytes *out = &mux->out;

    if (stream->id == STREAM_CHANNEL)
        return mux->on_channel(mux);
    TRY(make_room(out, sizeof(struct frame_head) + MUX_MESSAGE_MAX));
    ssize_t got = read(stream->fd, out->at + out->end + sizeof(struct frame_head), MUX_MESSAGE_MAX);
    if (got < 0 && (errno == EAGAIN || stream->id < STREAM_FIRST_OPENED))
        return 0;
    if (got <= 0) {
        stream->reads = false;
        return tell(mux, stream, MUX_END, 0);
    }
    const struct frame_head head = {MUX_DATA, stream->id, 0, got};
    memcpy(out->at + out->end, &head, sizeof(head));
    out->end += sizeof(head) + got;
    stream->credit -= got + OVERHEAD;
    return 0;
}

static int serve(struct mux *mux, struct mux_stream *stream, const struct pollfd *polled)
{
    bool hung_up = polled->revents & (POLLHUP | POLLERR);

    if (stream->reads && polled->events & POLLIN && (polled->revents & POLLIN || hung_up))
        return read_stream(mux, stream) ?: stream->queued ? flush(mux, stream) : 0;
    if (stream->writes && hung_up)
        return stop(mux, stream);
    return polled->revents & POLLOUT ? flush(mux, stream) : 0;
}

/* A stream stays until the peer has passed on all of it, which stream_is_drained() must see. */
static bool is_finished(const struct mux_stream *stream)
{
    return !stream->reads && !stream->writes && (!stream->process || stream_is_drained(stream));
}

static int list_watched(struct mux *mux, size_t first, size_t *count)
{
    bool has_room = mux->out.end - mux->out.start < UNSENT_ENOUGH;

    *count = first;
    for (struct mux_stream *stream = channel_of(mux), *next; stream; stream = next) {
        short events = (short)((stream->reads && stream->credit > 0 && has_room ? POLLIN : 0) |
                               (stream->queued ? POLLOUT : 0));

        next = TAILQ_NEXT(stream, siblings);
        if (is_finished(stream)) {
            stream_free(mux, stream);
            continue;
        }
        if (*count >= mux->watched_room) {
            struct pollfd *more = reallocarray(mux->watched, 2 * *count, sizeof(*more));

            NEED(more);
            mux->watched = more;
            mux->watched_room = 2 * *count;
        }
        mux->watched[(*count)++] =
            (struct pollfd){events || stream->writes ? stream->fd : -1, events, 0};
    }
    return 0;
}

int mux_step(struct mux *mux, struct pollfd *others, size_t other_count, int patience)
{
    size_t count;

    TRY(transmit(mux));
    TRY(list_watched(mux, 1 + other_count, &count));
    struct pollfd *watched = mux->watched;
    watched[0] = (struct pollfd){mux->fd, (short)(POLLIN | (mux->out.end ? POLLOUT : 0)), 0};
    for (size_t i = 0; i < other_count; i++)
        watched[1 + i] = others[i];
    if (poll(watched, count, patience) < 0 && errno != EINTR)
        return fail_errno("cannot wait for the guest's streams");
    for (size_t i = 0; i < other_count; i++)
        others[i] = watched[1 + i];
    /* Serving adds streams only at the end, and removes none. */
    struct mux_stream *stream = channel_of(mux);
    for (size_t i = 1 + other_count; i < count; i++, stream = TAILQ_NEXT(stream, siblings))
        if (watched[i].revents)
            TRY(serve(mux, stream, &watched[i]));
    return watched[0].revents & ~POLLOUT ? receive(mux) : 0;
}
