/*
 * Commands that go on without a caller. The supervisor holds their streams, keeps their latest
 * output, and copies between them and whoever attaches.
 */
#pragma once

#include "supervisor/process.h"

#define OUTPUT_BUFFER_SIZE (128 << 10) /* for each of a command's two streams */

struct attachment;

struct output_buffer {
    int fd; /* -1 after its end */
    loop_event *readable;
    char *ring;
    uint64_t end;     /* how much the command has written */
    uint64_t read_at; /* how far detached_read() has come */
};

struct detached {
    TAILQ_ENTRY(detached) siblings;
    struct process *process;
    int input; /* -1 once it has been closed */
    struct output_buffer outputs[2];
    loop_event *stall;
    bool awaits_reader; /* its first attachment is to have all of its output */
    TAILQ_HEAD(, attachment) attachments;
    TAILQ_HEAD(, feeder) feeders;
};

/* `command` has the members of a Command in api/agent.proto. */
int detached_start(struct supervisor *supervisor, const json_t *command, struct detached **out);
int detached_find(const struct supervisor *supervisor, uint64_t id, struct detached **out);

/* No caller then has anywhere to write. */
void detached_close_input(struct detached *detached);

/* Whether it has ended, and all of its output is in the buffers. */
bool detached_is_over(const struct detached *detached);

/* Gives the output of one stream, 0 or 1, that it has not given before, and adds to `dropped`. */
size_t detached_read(struct detached *detached, int stream, char out[OUTPUT_BUFFER_SIZE],
                     uint64_t *dropped);

struct attachment_terms {
    const int *pipes; /* the caller's three, which are borrowed */
    bool recent_only; /* it ends with the caller's input, and has only the output so far */
    bool new_only;    /* it has none of that */
    /* The attachment is over, and has been freed. `dropped` is the output that it missed. */
    void (*on_done)(void *context, const struct detached *detached, uint64_t dropped);
    void *context;
};

/* `*out` is set for as long as the attachment lasts. */
int detached_attach(struct detached *detached, struct attachment_terms terms,
                    struct attachment **out);

/*
 * The caller sends no more. With `closes` the command's input ends, once that has been passed on.
 */
void attachment_end_input(struct attachment *attachment, bool closes);

/* Input that is on its way still arrives. */
void attachment_free(struct attachment **holder);

/* For the supervisor. */
void detached_note(struct process *process);
void detached_close_all(struct supervisor *supervisor);
