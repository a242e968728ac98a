#include "supervisor/detached.h"

#include <sys/param.h>

#include "ipc/message.h"

#define RUNNING_MAX 512
#define ENDED_MAX 256
#define FEEDERS_MAX 64
#define READS_PER_TURN 4
/* For so long a caller who takes no output holds the command up. Then it misses what it must. */
#define STALL_MILLISECONDS 5000

/* Copies one caller's input to the command. It outlasts that caller, so that none is lost. */
struct feeder {
    TAILQ_ENTRY(feeder) siblings;
    struct detached *detached;
    struct attachment *attachment; /* or null */
    int from;
    loop_event *ready;
    bool closes_input;
};

struct attachment {
    TAILQ_ENTRY(attachment) siblings;
    struct detached *detached;
    struct attachment_terms terms;
    struct attachment **holder;
    struct feeder *feeder; /* null once its input has ended */
    int fds[2];
    loop_event *writable[2];
    uint64_t at[2], until[2], dropped;
    bool lags; /* the command does not wait for it */
    bool has_said_all;
};

static uint64_t start_of(const struct output_buffer *buffer)
{
    return buffer->end - MIN(buffer->end, OUTPUT_BUFFER_SIZE);
}

/* Moves `at` to what is still there, and gives as much as follows it in one piece. */
static struct blob piece_at(const struct output_buffer *buffer, uint64_t *at, uint64_t until,
                            uint64_t *dropped)
{
    uint64_t start = MIN(MAX(*at, start_of(buffer)), until), place = start % OUTPUT_BUFFER_SIZE;

    *dropped += start - *at;
    *at = start;
    return (struct blob){buffer->ring ? buffer->ring + place : "",
                         MIN(MIN(until, buffer->end) - start, OUTPUT_BUFFER_SIZE - place)};
}

size_t detached_read(struct detached *detached, int stream, char out[OUTPUT_BUFFER_SIZE],
                     uint64_t *dropped)
{
    struct output_buffer *buffer = &detached->outputs[stream];
    size_t size = 0;

    for (struct blob piece; (piece = piece_at(buffer, &buffer->read_at, UINT64_MAX, dropped)).size;
         size += piece.size) {
        memcpy(out + size, piece.data, piece.size);
        buffer->read_at += piece.size;
    }
    return size;
}

static size_t room_in(const struct detached *detached, int stream)
{
    uint64_t end = detached->outputs[stream].end, slowest = detached->awaits_reader ? 0 : end;

    LIST_EACH (attachment, &detached->attachments)
        if (!attachment->lags && attachment->at[stream] < attachment->until[stream])
            slowest = MIN(slowest, attachment->at[stream]);
    return OUTPUT_BUFFER_SIZE - MIN(end - slowest, OUTPUT_BUFFER_SIZE);
}

/* Returns whether it read any. */
static bool read_output(struct detached *detached, int stream)
{
    struct output_buffer *buffer = &detached->outputs[stream];
    const struct process *process = detached->process;
    size_t place = buffer->end % OUTPUT_BUFFER_SIZE,
           room = MIN(room_in(detached, stream), OUTPUT_BUFFER_SIZE - place);

    if (buffer->fd < 0 || room == 0)
        return false;
    ssize_t got = read(buffer->fd, buffer->ring + place, room);
    buffer->end += MAX(got, 0);
    /* Another command may have been handed the pipe, but only the init writes a terminal's. */
    if (got == 0 || (got < 0 && (errno != EAGAIN || (process->ended && !process->has_terminal)))) {
        loop_event_free(&buffer->readable);
        fd_close(&buffer->fd);
    }
    return got > 0;
}

/* Returns whether the caller has all of that stream so far. */
static bool write_output(struct attachment *attachment, int stream)
{
    const struct output_buffer *buffer = &attachment->detached->outputs[stream];

    for (struct blob piece; (piece = piece_at(buffer, &attachment->at[stream],
                                              attachment->until[stream], &attachment->dropped))
                                .size;) {
        ssize_t written = write(attachment->fds[stream], piece.data, piece.size);

        if (written < 0 && errno == EAGAIN && loop_event_arm(attachment->writable[stream]) == 0)
            return false;
        if (written < 0)
            attachment->until[stream] = attachment->at[stream];
        attachment->at[stream] += MAX(written, 0);
    }
    return true;
}

bool detached_is_over(const struct detached *detached)
{
    return detached->process->ended && detached->outputs[0].fd < 0 && detached->outputs[1].fd < 0;
}

static void serve_attachment(struct attachment *attachment)
{
    const struct detached *detached = attachment->detached;
    struct attachment_terms terms = attachment->terms;
    bool has_output = write_output(attachment, 0), has_errors = write_output(attachment, 1);
    uint64_t dropped = attachment->dropped;

    if (!has_output || !has_errors)
        return;
    attachment->lags = false;
    if (detached_is_over(detached) ||
        (terms.recent_only && attachment->has_said_all && !attachment->feeder)) {
        attachment_free(attachment->holder);
        terms.on_done(terms.context, detached, dropped);
    }
}

/* Moves what can be moved, and waits for the rest. */
static void settle(struct detached *detached)
{
    bool held_up = false, more = true;

    for (int turn = 0; more && turn < READS_PER_TURN; turn++) {
        more = read_output(detached, 0);
        more |= read_output(detached, 1);
        LIST_EACH (attachment, &detached->attachments)
            serve_attachment(attachment);
    }
    for (int stream = 0; stream < 2; stream++) {
        loop_event *readable = detached->outputs[stream].readable;
        struct timeval at_once = {0};

        if (readable && room_in(detached, stream) == 0)
            held_up = true;
        else if (readable)
            event_add(readable, detached->process->ended && !detached->process->has_terminal
                                    ? &at_once
                                    : NULL);
    }
    if (!held_up)
        event_del(detached->stall);
    else if (!evtimer_pending(detached->stall, NULL))
        timer_set(detached->stall, STALL_MILLISECONDS);
}

CALLBACK(on_ready)
{
    settle(context);
}

CALLBACK(on_stall)
{
    struct detached *detached = context;

    detached->awaits_reader = false;
    LIST_EACH (attachment, &detached->attachments)
        for (int stream = 0; stream < 2; stream++)
            attachment->lags |=
                attachment->at[stream] + OUTPUT_BUFFER_SIZE <= detached->outputs[stream].end;
    settle(detached);
}

static void feeder_free(struct feeder *feeder)
{
    if (feeder->attachment)
        feeder->attachment->feeder = NULL;
    TAILQ_REMOVE(&feeder->detached->feeders, feeder, siblings);
    loop_event_free(&feeder->ready);
    fd_close(&feeder->from);
    free(feeder);
}

void detached_close_input(struct detached *detached)
{
    LIST_EACH (feeder, &detached->feeders)
        feeder_free(feeder);
    fd_close(&detached->input);
}

/* A splice that has to wait does not say for which side, so the other one is tried next. */
CALLBACK(on_input)
{
    struct feeder *feeder = context;
    struct detached *detached = feeder->detached;
    ssize_t moved =
        splice(feeder->from, NULL, detached->input, NULL, OUTPUT_BUFFER_SIZE, SPLICE_F_NONBLOCK);
    bool is_full = moved < 0 && errno == EAGAIN && fd == feeder->from;

    if (moved > 0 || (moved < 0 && errno == EAGAIN)) {
        event_assign(feeder->ready, detached->process->supervisor->loop,
                     is_full ? detached->input : feeder->from, is_full ? EV_WRITE : EV_READ,
                     on_input, feeder);
        if (loop_event_arm(feeder->ready) == 0)
            return;
    }
    if (feeder->closes_input)
        detached_close_input(detached);
    else
        feeder_free(feeder);
    settle(detached);
}

static int add_feeder(struct attachment *attachment, int pipe)
{
    struct detached *detached = attachment->detached;
    size_t count = 0;

    LIST_EACH (other, &detached->feeders)
        count++;
    if (count == FEEDERS_MAX)
        return fail(EBUSY, "the process has the input of %d callers already", FEEDERS_MAX);
    SCOPED_FD from = fcntl(pipe, F_DUPFD_CLOEXEC, 0);
    SCOPED_FREE struct feeder *made = malloc(sizeof(*made));
    if (from < 0)
        return fail_errno("cannot take a caller's stream");
    NEED(made);
    *made = (struct feeder){.detached = detached, .attachment = attachment, .from = from};
    NEED(made->ready =
             event_new(detached->process->supervisor->loop, from, EV_READ, on_input, made));
    fd_take(&from);
    attachment->feeder = TAKE(made);
    TAILQ_INSERT_TAIL(&detached->feeders, attachment->feeder, siblings);
    return loop_event_arm(attachment->feeder->ready);
}

static int join(struct attachment *attachment)
{
    struct detached *detached = attachment->detached;

    for (int stream = 0; stream < 2; stream++) {
        read_output(detached, stream);
        attachment->until[stream] =
            attachment->terms.recent_only ? detached->outputs[stream].end : UINT64_MAX;
        if (attachment->terms.new_only)
            attachment->at[stream] = detached->outputs[stream].end;
        else
            attachment->dropped += attachment->at[stream] = start_of(&detached->outputs[stream]);
        /* The caller could make its own descriptor block, and with it the supervisor. */
        TRY(attachment->fds[stream] =
                fd_reopen(attachment->terms.pipes[stream + 1], O_WRONLY | O_NONBLOCK));
        NEED(attachment->writable[stream] =
                 event_new(detached->process->supervisor->loop, attachment->fds[stream], EV_WRITE,
                           on_ready, detached));
    }
    detached->awaits_reader &= attachment->terms.new_only;
    if (detached->input >= 0)
        TRY(add_feeder(attachment, attachment->terms.pipes[0]));
    return loop_event_arm(attachment->writable[0]);
}

int detached_attach(struct detached *detached, struct attachment_terms terms,
                    struct attachment **out)
{
    NEED(*out = malloc(sizeof(**out)));
    **out =
        (struct attachment){.detached = detached, .terms = terms, .holder = out, .fds = {-1, -1}};
    TAILQ_INSERT_TAIL(&detached->attachments, *out, siblings);

    int result = join(*out);
    if (result < 0)
        attachment_free(out);
    return result;
}

void attachment_end_input(struct attachment *attachment, bool closes)
{
    attachment->has_said_all = true;
    if (attachment->feeder)
        attachment->feeder->closes_input |= closes;
    else if (closes)
        detached_close_input(attachment->detached);
    event_active(attachment->writable[0], EV_WRITE, 0);
}

void attachment_free(struct attachment **holder)
{
    struct attachment *attachment = TAKE(*holder);

    if (!attachment)
        return;
    if (attachment->feeder)
        attachment->feeder->attachment = NULL;
    for (int stream = 0; stream < 2; stream++) {
        loop_event *readable = attachment->detached->outputs[stream].readable;

        loop_event_free(&attachment->writable[stream]);
        fd_close(&attachment->fds[stream]);
        /* It may have been holding the command up. */
        if (readable)
            event_add(readable, NULL);
    }
    TAILQ_REMOVE(&attachment->detached->attachments, attachment, siblings);
    free(attachment);
}

static void detached_free(struct supervisor *supervisor, struct detached *detached)
{
    detached_close_input(detached);
    ARRAY_EACH (buffer, detached->outputs) {
        loop_event_free(&buffer->readable);
        fd_close(&buffer->fd);
        free(buffer->ring);
    }
    loop_event_free(&detached->stall);
    process_release(&detached->process);
    TAILQ_REMOVE(&supervisor->detached, detached, siblings);
    free(detached);
}

/* Forgets the oldest that have ended. */
static int make_room(struct supervisor *supervisor)
{
    size_t running = 0, ended = 0;

    LIST_EACH (detached, &supervisor->detached)
        ++*(detached->process->ended ? &ended : &running);
    LIST_EACH (detached, &supervisor->detached) {
        if (ended >= ENDED_MAX && detached->process->ended && TAILQ_EMPTY(&detached->attachments)) {
            detached_free(supervisor, detached);
            ended--;
        }
    }
    return running < RUNNING_MAX
               ? 0
               : fail(EBUSY, "the sandbox has %d detached commands running already", RUNNING_MAX);
}

static int start(struct supervisor *supervisor, const json_t *command, struct detached *detached)
{
    SCOPED_MESSAGE theirs = {.fds = {-1, -1, -1}, .fd_count = 3};
    SCOPED(loop_event_free) loop_event *unused = NULL;

    NEED(detached->stall = evtimer_new(supervisor->loop, on_stall, detached));
    TRY(loop_pipe(supervisor->loop, true, on_ready, detached, &detached->input, &theirs.fds[0],
                  &unused));
    for (int stream = 0; stream < 2; stream++) {
        struct output_buffer *buffer = &detached->outputs[stream];

        NEED(buffer->ring = malloc(OUTPUT_BUFFER_SIZE));
        TRY(loop_pipe(supervisor->loop, false, on_ready, detached, &buffer->fd,
                      &theirs.fds[stream + 1], &buffer->readable));
        TRY(loop_event_arm(buffer->readable));
    }
    TRY(process_start_requested(supervisor, command, theirs.fds, &detached->process));
    detached->process->detached = detached;
    return 0;
}

int detached_start(struct supervisor *supervisor, const json_t *command, struct detached **out)
{
    TRY(make_room(supervisor));
    struct detached *detached = malloc(sizeof(*detached));
    NEED(detached);
    *detached = (struct detached){.input = -1, .outputs = {{.fd = -1}, {.fd = -1}}};
    TAILQ_INIT(&detached->attachments);
    TAILQ_INIT(&detached->feeders);
    TAILQ_INSERT_TAIL(&supervisor->detached, detached, siblings);

    int result = start(supervisor, command, detached);
    if (result < 0)
        detached_free(supervisor, detached);
    else
        *out = detached;
    return result;
}

int detached_find(const struct supervisor *supervisor, uint64_t id, struct detached **out)
{
    struct process *process;

    TRY(process_find(supervisor, id, &process));
    *out = process->detached;
    return *out ? 0
                : fail(EBUSY, "process %u is not detached, so its streams are its caller's",
                       process->id);
}

void detached_note(struct process *process)
{
    if (!process->detached || !process->ended)
        return;
    detached_close_input(process->detached);
    settle(process->detached);
}

void detached_close_all(struct supervisor *supervisor)
{
    LIST_EACH (detached, &supervisor->detached)
        detached_free(supervisor, detached);
}
