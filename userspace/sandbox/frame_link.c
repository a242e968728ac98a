#include "sandbox/frame_link.h"

#include <fcntl.h>
#include <sys/socket.h>

/* The sandbox's side is not trusted. */
#define RECEIVED_BYTES_MAX (2 * TREE_CHUNK_SIZE)
#define QUEUED_MAX 16384

struct queued_frame {
    TAILQ_ENTRY(queued_frame) siblings;
    struct frame frame;
    size_t sent;
};

static void dequeue(struct frame_link *link, struct queued_frame *queued)
{
    TAILQ_REMOVE(&link->queue, queued, siblings);
    frame_release(&queued->frame);
    free(queued);
    link->queued--;
}

/* Returns 1 once the whole frame has been sent, or the peer has closed the link. */
static int send_more(const struct frame_link *link, const struct frame *frame, size_t *sent)
{
    ssize_t more = channel_send_more(link->fd, frame, *sent, MSG_DONTWAIT);

    if (more < 0 && more != -EAGAIN && more != -EPIPE)
        return fail((int)-more, "cannot reach the sandbox: %s", strerror((int)-more));
    *sent += more > 0 ? more : 0;
    return more == -EPIPE || *sent == sizeof(struct frame_head) + frame->size;
}

CALLBACK(on_writable)
{
    struct frame_link *link = context;
    int result = 1;

    LIST_EACH (queued, &link->queue)
        if (result > 0 && (result = send_more(link, &queued->frame, &queued->sent)) > 0)
            dequeue(link, queued);
    if (result == 0)
        return;
    event_del(link->writable);
    link->on_frame(link->context, result < 0 ? result : 0, NULL);
}

static int enqueue(struct frame_link *link, const struct frame *frame, size_t sent)
{
    SCOPED(frame_release)
    struct frame copy = {frame->type, frame->id, frame->value, frame->size,
                         .bytes = malloc(frame->size + 1)};
    SCOPED_FREE struct queued_frame *queued = malloc(sizeof(*queued));

    NEED(copy.bytes && queued);
    if (link->queued == QUEUED_MAX)
        return fail(ENOBUFS, "the sandbox does not read what it is sent");
    memcpy(copy.bytes, frame->bytes ?: "", frame->size);
    for (; sent == 0 && copy.fd_count < frame->fd_count; copy.fd_count++)
        if ((copy.fds[copy.fd_count] = fcntl(frame->fds[copy.fd_count], F_DUPFD_CLOEXEC, 0)) < 0)
            return fail_errno("cannot keep a stream for the sandbox");
    TRY(loop_event_arm(link->writable));
    *queued = (struct queued_frame){.frame = copy, .sent = sent};
    copy = (struct frame){0}; // NOLINT(clang-analyzer-deadcode.DeadStores): its cleanup reads it
    struct queued_frame *added = TAKE(queued);
    TAILQ_INSERT_TAIL(&link->queue, added, siblings);
    link->queued++;
    return 0;
}

int frame_link_send(struct frame_link *link, struct frame frame)
{
    size_t sent = 0;

    if (!link->readable)
        return fail(EPIPE, "the sandbox has ended");
    int result = frame_link_is_behind(link) ? 0 : send_more(link, &frame, &sent);
    if (result == 0)
        result = enqueue(link, &frame, sent);
    /* Whatever came next would be taken for the rest of this frame. */
    if (result < 0 && sent > 0)
        shutdown(link->fd, SHUT_WR);
    return result < 0 ? result : 0;
}

/* Fills `buffer`, whose first byte is at `start` in the frame. It returns 1 when that is done. */
static int receive_part(struct frame_link *link, void *buffer, size_t start, size_t size)
{
    if (link->received >= start + size)
        return 1;
    size_t have = link->received - start;
    ssize_t got = recv(link->fd, (char *)buffer + have, size - have, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        return fail(EPIPE, "the sandbox's init ended unexpectedly");
    if (got < 0)
        return errno == EAGAIN ? 0 : fail_errno("cannot hear the sandbox");
    return (link->received += got) == start + size;
}

static int receive(struct frame_link *link)
{
    int whole = receive_part(link, &link->head, 0, sizeof(link->head));

    if (whole <= 0)
        return whole;
    if (link->head.size > RECEIVED_BYTES_MAX)
        return fail(EBADMSG, "the sandbox sent a frame that is too large");
    NEED(link->bytes || (link->bytes = calloc(link->head.size + 1, 1)));
    return receive_part(link, link->bytes, sizeof(link->head), link->head.size);
}

CALLBACK(on_readable)
{
    struct frame_link *link = context;
    const struct frame_head *head = &link->head;
    int result = receive(link);

    if (result < 0) {
        event_del(link->readable);
        link->on_frame(link->context, result, NULL);
    } else if (result > 0) {
        SCOPED(frame_release)
        struct frame frame = {head->type, head->id, head->value, head->size,
                              .bytes = TAKE(link->bytes)};

        link->received = 0;
        link->on_frame(link->context, 0, &frame);
    }
}

int frame_link_open(struct frame_link *link, struct event_base *loop, int fd)
{
    SCOPED_FD own = fd;

    TAILQ_INIT(&link->queue);
    link->received = 0;
    NEED(link->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, link));
    link->fd = fd_take(&own);
    NEED(link->writable = event_new(loop, fd, EV_WRITE | EV_PERSIST, on_writable, link));
    return loop_event_arm(link->readable);
}

void frame_link_close(struct frame_link *link)
{
    if (!link->readable)
        return;
    LIST_EACH (queued, &link->queue)
        dequeue(link, queued);
    loop_event_free(&link->readable);
    loop_event_free(&link->writable);
    fd_close(&link->fd);
    free(TAKE(link->bytes));
}
