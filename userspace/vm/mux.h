/*
 * All that passes between a guest and its host, on one serial port: the init's frames, and streams
 * that stand in for descriptors. Both ends use this code, and the host's end trusts nothing.
 *
 * A message has the form of a frame. What one read() takes from a stream is given to one write() at
 * the other end, so packets and file requests stay whole. A side sends only while it has credit,
 * which bounds what the other has to keep, and so a stream that stalls never holds up the rest.
 */
#pragma once

#include <poll.h>
#include <sys/queue.h>

#include "init/channel.h"

#define MUX_PAYLOAD_MAX (128 << 10) /* of a file's data in one request */
#define MUX_MESSAGE_MAX (MUX_PAYLOAD_MAX + 4096)
#define MUX_WINDOW (512 << 10)

/* A lower type is a frame of the init's, and belongs to STREAM_CHANNEL. */
enum mux_type {
    MUX_DATA = 0x100,
    MUX_CREDIT, /* the value is how much has been passed on */
    MUX_END,    /* the sender has no more for this stream */
    MUX_STOP,   /* the sender takes no more of it */

    /* To the guest only */
    MUX_OPEN,  /* a stream for the next frame; the value has the enum stream_use of its user */
    MUX_CLOCK, /* a struct timespec */
};

enum stream_id {
    STREAM_CHANNEL,
    STREAM_FILES,
    STREAM_PACKETS,
    STREAM_FIRST_OPENED,
};

/* With neither, it is the same pipe as the one before it, as after 2>&1. */
enum stream_use {
    STREAM_READS = 1,
    STREAM_WRITES = 2,
    STREAM_BOTH = 3,
};

struct mux_stream {
    TAILQ_ENTRY(mux_stream) siblings;
    uint32_t id;
    int fd;
    bool reads, writes; /* which of its directions are still open */
    bool ended;         /* nothing more will be queued */
    bool prompt;        /* it gives credit at once, by which the peer knows that all has arrived */
    uint32_t process;   /* for its owner's use */
    int64_t credit;
    size_t queued, passed_on;
    TAILQ_HEAD(, mux_chunk) queue;
};

struct mux_bytes {
    char *at;
    size_t start, end, room;
};

struct mux {
    int fd;
    size_t size_max; /* of a message that it takes */
    /* Reads what STREAM_CHANNEL has. */
    int (*on_channel)(struct mux *mux);
    /* Gets the init's frames, and the messages that are for the guest only. It borrows them. */
    int (*on_frame)(struct mux *mux, const struct frame *frame);

    TAILQ_HEAD(, mux_stream) streams;
    struct mux_bytes in, out;
    struct pollfd *watched;
    size_t watched_room;
};

/* The first four members are set. It takes over the descriptors. Close it in any case. */
int mux_open(struct mux *mux, int channel, int files, int packets);
void mux_close(struct mux *mux);

/* Takes over `fd`, and makes it not block. `use` is how this side uses it. */
int mux_add(struct mux *mux, uint32_t id, int fd, enum stream_use use, struct mux_stream **out);

/* Borrows the frame's bytes. Its descriptors are left out. */
int mux_send(struct mux *mux, struct frame frame);

/* Queues a frame for STREAM_CHANNEL. It borrows the bytes, and takes over the descriptors. */
int mux_deliver(struct mux *mux, const struct frame *frame);

/* Gives credit for bytes of a frame that were taken, and are not delivered. */
void mux_acknowledge(struct mux *mux, size_t size);

/* Whether the peer would take more of the init's frames, and whether this side has room for more.
 */
bool mux_has_credit(const struct mux *mux);
bool mux_has_room(const struct mux *mux);

/* Whether the peer has passed on all that could be read from the stream so far. */
bool stream_is_drained(const struct mux_stream *stream);

/*
 * Waits for up to `patience` milliseconds, and moves what it can. It also polls `others` for the
 * caller. The end of the wire or of the channel is -EPIPE.
 */
int mux_step(struct mux *mux, struct pollfd *others, size_t other_count, int patience);
