#include "vm/wire.h"

#include <sys/param.h>
#include <sys/socket.h>

#include "base/fd.h"

#define OVERHEAD                                                                                   \
    128 /* what a message costs beside its bytes, so that tiny ones are bounded too                \
         */
#define UNSENT_ENOUGH (256 << 10)
#define UNSENT_MAX (4 * CHANNEL_BYTES_MAX) /* only a peer that has stopped reading gets here */

struct wire_chunk {
    TAILQ_ENTRY(wire_chunk) siblings;
    struct frame frame;
    size_t sent;
};

static int make_room(struct wire_bytes *bytes, size_t more)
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

static void consume(struct wire_bytes *bytes, size_t size)
{
    if ((bytes->start += size) == bytes->end)
        bytes->start = bytes->end = 0;
}

static int broken(const char *how)
{
    return fail(EPROTO, "the guest broke the rules of its link: %s", how);
}

static struct stream *channel_of(const struct wire *wire)
{
    return TAILQ_FIRST(&wire->streams);
}

int wire_send(struct wire *wire, struct frame frame)
{
    const struct frame_head head = {frame.type, frame.id, frame.value, frame.size};
    struct wire_bytes *out = &wire->out;

    if (out->end - out->start > UNSENT_MAX)
        return broken("it does not read");
    TRY(make_room(out, sizeof(head) + frame.size));
    memcpy(mempcpy(out->at + out->end, &head, sizeof(head)), frame.bytes ?: "", frame.size);
    out->end += sizeof(head) + frame.size;
    if (frame.type < WIRE_DATA)
        channel_of(wire)->credit -= frame.size + OVERHEAD;
    return 0;
}

static int tell(struct wire *wire, const struct stream *stream, enum wire_type type, size_t value)
{
    return wire_send(wire, (struct frame){.type = type, .id = stream->id, .value = (int32_t)value});
}

static int add(struct wire *wire, struct stream model, struct stream **out)
{
    struct stream *stream = malloc(sizeof(*stream));

    if (!stream)
        fd_close(&model.fd);
    NEED(stream);
    *stream = model;
    stream->credit = WIRE_WINDOW;
    TAILQ_INIT(&stream->queue);
    TAILQ_INSERT_TAIL(&wire->streams, stream, siblings);
    if (out)
        *out = stream;
    return 0;
}

static int stop_blocking(int fd)
{
    return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? fail_errno("cannot set up a stream") : 0;
}

int wire_add(struct wire *wire, uint32_t id, int fd, enum stream_use use, struct stream **out)
{
    TRY(add(wire,
            (struct stream){
                .id = id, .fd = fd, .reads = use & STREAM_READS, .writes = use & STREAM_WRITES},
            out));
    return stop_blocking(fd);
}

/* The channel stays blocking, for channel_receive(). */
int wire_open(struct wire *wire, int channel, int files, int packets)
{
    TAILQ_INIT(&wire->streams);
    TRY(add(wire, (struct stream){.fd = channel, .reads = true, .writes = true}, NULL));
    TRY(wire_add(wire, STREAM_FILES, files, STREAM_BOTH, NULL));
    TRY(wire_add(wire, STREAM_PACKETS, packets, STREAM_BOTH, NULL));
    return stop_blocking(wire->fd);
}

static void dequeue(struct stream *stream)
{
    struct wire_chunk *chunk = TAILQ_FIRST(&stream->queue);

    TAILQ_REMOVE(&stream->queue, chunk, siblings);
    stream->queued -= chunk->frame.size + OVERHEAD;
    frame_release(&chunk->frame);
    free(chunk);
}

static void close_writing(struct stream *stream)
{
    while (stream->queued)
        dequeue(stream);
    stream->writes = false;
    shutdown(stream->fd, SHUT_WR);
}

static void close_reading(struct stream *stream)
{
    stream->reads = false;
    shutdown(stream->fd, SHUT_RD);
}

static void stream_free(struct wire *wire, struct stream *stream)
{
    while (stream->queued)
        dequeue(stream);
    TAILQ_REMOVE(&wire->streams, stream, siblings);
    fd_close(&stream->fd);
    free(stream);
}

void wire_close(struct wire *wire)
{
    for (struct stream *stream = channel_of(wire), *next; stream; stream = next) {
        next = TAILQ_NEXT(stream, siblings);
        stream_free(wire, stream);
    }
    fd_close(&wire->fd);
    free(TAKE(wire->in.at));
    free(TAKE(wire->out.at));
    free(TAKE(wire->watched));
}

/* Returns 1 once the chunk is done with. A packet or an answer that is refused is only lost. */
static int write_chunk(const struct stream *stream, struct wire_chunk *chunk)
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

static int stop(struct wire *wire, struct stream *stream)
{
    if (stream->id == STREAM_CHANNEL)
        return fail(EPIPE, "the init's channel has ended");
    close_writing(stream);
    return tell(wire, stream, WIRE_STOP, 0);
}

static int flush(struct wire *wire, struct stream *stream)
{
    int done = 1;

    while (stream->queued && (done = write_chunk(stream, TAILQ_FIRST(&stream->queue))) > 0) {
        stream->passed_on += TAILQ_FIRST(&stream->queue)->frame.size + OVERHEAD;
        dequeue(stream);
    }
    if (done < 0)
        return stop(wire, stream);
    if (stream->passed_on >= (stream->prompt ? 1 : WIRE_WINDOW / 4)) {
        TRY(tell(wire, stream, WIRE_CREDIT, stream->passed_on));
        stream->passed_on = 0;
    }
    if (stream->ended && !stream->queued)
        close_writing(stream);
    return 0;
}

static int enqueue(struct wire *wire, struct stream *stream, const struct frame *frame)
{
    struct wire_chunk *chunk = calloc(1, sizeof(*chunk));
    char *bytes = chunk ? malloc(frame->size + 1) : NULL;

    if (!bytes)
        free(chunk);
    NEED(bytes);
    chunk->frame = *frame;
    chunk->frame.bytes = memcpy(bytes, frame->bytes ?: "", frame->size);
    TAILQ_INSERT_TAIL(&stream->queue, chunk, siblings);
    stream->queued += frame->size + OVERHEAD;
    return flush(wire, stream);
}

int wire_deliver(struct wire *wire, const struct frame *frame)
{
    return enqueue(wire, channel_of(wire), frame);
}

bool wire_has_credit(const struct wire *wire)
{
    return channel_of(wire)->credit > 0;
}

bool wire_has_room(const struct wire *wire)
{
    return channel_of(wire)->queued < WIRE_WINDOW;
}

bool stream_is_drained(const struct stream *stream)
{
    return stream->credit >= WIRE_WINDOW &&
           !(stream->reads && poll(&(struct pollfd){stream->fd, POLLIN, 0}, 1, 0) > 0);
}

static int take_for_stream(struct wire *wire, struct stream *stream, const struct frame *frame)
{
    if (frame->type == WIRE_CREDIT) {
        stream->credit = MIN(stream->credit + (uint32_t)frame->value, WIRE_WINDOW);
        return 0;
    }
    if (stream->id == STREAM_CHANNEL)
        return broken("the channel takes only frames");
    if (frame->type == WIRE_STOP) {
        close_reading(stream);
        stream->credit = WIRE_WINDOW;
        return 0;
    }
    if (!stream->writes || stream->ended)
        return 0;
    if (stream->queued >= WIRE_WINDOW)
        return broken("it sends more than it has credit for");
    stream->ended = frame->type == WIRE_END;
    return stream->ended ? flush(wire, stream) : enqueue(wire, stream, frame);
}

static int take(struct wire *wire, const struct frame *frame)
{
    struct stream *stream = channel_of(wire);

    /* The host's own frames for the supervisor may take up as much again. */
    if (frame->type < WIRE_DATA && stream->queued >= 2 * WIRE_WINDOW + wire->size_max)
        return broken("it sends more than it has credit for");
    if (frame->type < WIRE_DATA || frame->type > WIRE_STOP)
        return wire->on_frame(wire, frame);
    while (stream && stream->id != frame->id)
        stream = TAILQ_NEXT(stream, siblings);
    /* This side may have closed it meanwhile. */
    return stream ? take_for_stream(wire, stream, frame) : 0;
}

static int take_messages(struct wire *wire)
{
    struct wire_bytes *in = &wire->in;

    for (struct frame_head head; in->end - in->start >= sizeof(head);) {
        memcpy(&head, in->at + in->start, sizeof(head));
        if (head.size > wire->size_max)
            return broken("a message is too large");
        if (in->end - in->start < sizeof(head) + head.size)
            break;
        TRY(take(wire, &(struct frame){head.type, head.id, head.value, head.size,
                                       .bytes = in->at + in->start + sizeof(head)}));
        consume(in, sizeof(head) + head.size);
    }
    return 0;
}

/* A guest's port gives a page at a time. */
static int receive(struct wire *wire)
{
    struct wire_bytes *in = &wire->in;
    size_t room = WIRE_MESSAGE_MAX;
    ssize_t got;

    TRY(make_room(in, room));
    do {
        if ((got = read(wire->fd, in->at + in->end, room)) > 0) {
            in->end += got;
            room -= got;
        }
    } while (got > 0 && room);
    bool ended = got == 0 || (got < 0 && errno != EAGAIN);
    TRY(take_messages(wire));
    return ended ? fail(EPIPE, "the link to the guest has ended") : 0;
}

static int transmit(struct wire *wire)
{
    struct wire_bytes *out = &wire->out;

    while (out->end) {
        ssize_t sent = write(wire->fd, out->at + out->start, out->end - out->start);

        if (sent < 0)
            return errno == EAGAIN ? 0 : fail(EPIPE, "the link to the guest has ended");
        consume(out, sent);
    }
    return 0;
}

static int read_stream(struct wire *wire, struct stream *stream)
{
    struct wire_bytes *out = &wire->out;

    if (stream->id == STREAM_CHANNEL)
        return wire->on_channel(wire);
    TRY(make_room(out, sizeof(struct frame_head) + WIRE_MESSAGE_MAX));
    ssize_t got =
        read(stream->fd, out->at + out->end + sizeof(struct frame_head), WIRE_MESSAGE_MAX);
    if (got < 0 && (errno == EAGAIN || stream->id < STREAM_FIRST_OPENED))
        return 0;
    if (got <= 0) {
        stream->reads = false;
        return tell(wire, stream, WIRE_END, 0);
    }
    const struct frame_head head = {WIRE_DATA, stream->id, 0, got};
    memcpy(out->at + out->end, &head, sizeof(head));
    out->end += sizeof(head) + got;
    stream->credit -= got + OVERHEAD;
    return 0;
}

static int serve(struct wire *wire, struct stream *stream, const struct pollfd *polled)
{
    bool hung_up = polled->revents & (POLLHUP | POLLERR);

    if (stream->reads && polled->events & POLLIN && (polled->revents & POLLIN || hung_up))
        return read_stream(wire, stream) ?: stream->queued ? flush(wire, stream) : 0;
    if (stream->writes && hung_up)
        return stop(wire, stream);
    return polled->revents & POLLOUT ? flush(wire, stream) : 0;
}

/* A stream stays until the peer has passed on all of it, which stream_is_drained() must see. */
static bool is_finished(const struct stream *stream)
{
    return !stream->reads && !stream->writes && (!stream->process || stream_is_drained(stream));
}

static int list_watched(struct wire *wire, size_t first, size_t *count)
{
    bool has_room = wire->out.end - wire->out.start < UNSENT_ENOUGH;

    *count = first;
    for (struct stream *stream = channel_of(wire), *next; stream; stream = next) {
        short events = (short)((stream->reads && stream->credit > 0 && has_room ? POLLIN : 0) |
                               (stream->queued ? POLLOUT : 0));

        next = TAILQ_NEXT(stream, siblings);
        if (is_finished(stream)) {
            stream_free(wire, stream);
            continue;
        }
        if (*count >= wire->watched_room) {
            struct pollfd *more = reallocarray(wire->watched, 2 * *count, sizeof(*more));

            NEED(more);
            wire->watched = more;
            wire->watched_room = 2 * *count;
        }
        wire->watched[(*count)++] =
            (struct pollfd){events || stream->writes ? stream->fd : -1, events, 0};
    }
    return 0;
}

int wire_step(struct wire *wire, struct pollfd *others, size_t other_count, int patience)
{
    size_t count;

    TRY(transmit(wire));
    TRY(list_watched(wire, 1 + other_count, &count));
    struct pollfd *watched = wire->watched;
    watched[0] = (struct pollfd){wire->fd, (short)(POLLIN | (wire->out.end ? POLLOUT : 0)), 0};
    for (size_t i = 0; i < other_count; i++)
        watched[1 + i] = others[i];
    if (poll(watched, count, patience) < 0 && errno != EINTR)
        return fail_errno("cannot wait for the guest's streams");
    for (size_t i = 0; i < other_count; i++)
        others[i] = watched[1 + i];
    /* Serving adds streams only at the end, and removes none. */
    struct stream *stream = channel_of(wire);
    for (size_t i = 1 + other_count; i < count; i++, stream = TAILQ_NEXT(stream, siblings))
        if (watched[i].revents)
            TRY(serve(wire, stream, &watched[i]));
    return watched[0].revents & ~POLLOUT ? receive(wire) : 0;
}
