/*
 * A stream of the init's frames, on an event loop. Outgoing frames are queued, so sending never
 * blocks.
 */
#pragma once

#include "init/channel.h"
#include "ipc/loop.h"

struct frame_link {
    /*
     * Gets each frame. It gets null instead when the link has ended, with `result` for the cause,
     * and with a `result` of 0 when the queue has become empty. It may close the link.
     */
    void (*on_frame)(void *context, int result, const struct frame *frame);
    void *context;
    int fd;
    loop_event *readable, *writable; /* null while it is closed */
    struct frame_head head;
    char *bytes;
    size_t received, queued;
    TAILQ_HEAD(, queued_frame) queue;
};

/* The first two members are set. It takes over `fd`, and must not move. Close it in any case. */
int frame_link_open(struct frame_link *link, struct event_base *loop, int fd);
void frame_link_close(struct frame_link *link);

/* Borrows the frame's bytes and descriptors. If the peer has gone, `on_frame` is told soon. */
int frame_link_send(struct frame_link *link, struct frame frame);

static inline bool frame_link_is_behind(const struct frame_link *link)
{
    return link->readable && !TAILQ_EMPTY(&link->queue);
}
