#include "supervisor/event_log.h"

#include <poll.h>

#include "base/event_bytes.h"
#include "ipc/message.h"

#define LOG_SIZE (1 << 20)
#define WATCHERS_MAX 16
#define CLOSE_MILLISECONDS 200

struct log_watcher {
    TAILQ_ENTRY(log_watcher) siblings;
    struct event_log *log;
    int channel;
    uint64_t at, until;
    loop_event *writable;
};

void event_log_init(struct event_log *log, struct event_base *loop, const char *sandbox)
{
    *log = (struct event_log){.loop = loop, .sandbox = sandbox};
    TAILQ_INIT(&log->watchers);
}

static void watcher_free(struct log_watcher *watcher)
{
    TAILQ_REMOVE(&watcher->log->watchers, watcher, siblings);
    watcher->log->watcher_count--;
    loop_event_free(&watcher->writable);
    fd_close(&watcher->channel);
    free(watcher);
}

static size_t read_record(const struct event_log *log, uint64_t at, struct audit_event *event)
{
    int size = event_decode(log->records + (at - log->start), log->end - at, event, &(uint32_t){0});

    return size > 0 ? (size_t)size : log->end - at;
}

/* Returns 0 when the watcher has all that there is so far, and -EAGAIN when it has to wait. */
static int feed(struct log_watcher *watcher)
{
    const struct event_log *log = watcher->log;

    if (watcher->at < log->start)
        return message_answer(
                   watcher->channel,
                   fail(ENOSPC, "the events of %s came faster than they were read", log->sandbox),
                   NULL, NULL, 0)
                   ?: -EPIPE;
    while (watcher->at < log->end && watcher->at < watcher->until) {
        struct audit_event event = {0};
        size_t size = read_record(log, watcher->at, &event);

        TRY(message_send(watcher->channel, event_to_json(&event, log->sandbox), NULL, 0));
        watcher->at += size;
    }
    if (watcher->at < watcher->until)
        return 0;
    return message_send(watcher->channel, json_pack("{sb}", "end", true), NULL, 0) ?: -EPIPE;
}

CALLBACK(on_room)
{
    struct log_watcher *watcher = context;
    int result = feed(watcher);

    if (result < 0 && (result != -EAGAIN || loop_event_arm(watcher->writable) < 0))
        watcher_free(watcher);
}

static void forget_older_half(struct event_log *log)
{
    uint64_t at = log->start;

    while (at < log->start + LOG_SIZE / 2)
        at += read_record(log, at, &(struct audit_event){0});
    memmove(log->records, log->records + (at - log->start), log->end - at);
    log->start = at;
}

void event_log_note(struct event_log *log, const struct audit_event *event)
{
    struct audit_event timed = *event;

    if (!log->records && !(log->records = malloc(LOG_SIZE)))
        return;
    if (log->end - log->start > LOG_SIZE - EVENT_BYTES_MAX)
        forget_older_half(log);
    if (!timed.time.tv_sec)
        clock_gettime(CLOCK_REALTIME, &timed.time);
    log->end += event_encode(&timed, 0, log->records + (log->end - log->start));
    LIST_EACH (watcher, &log->watchers)
        event_add(watcher->writable, NULL);
}

int event_log_watch(struct event_log *log, bool recent_only, int *channel)
{
    LIST_EACH (other, &log->watchers)
        if (poll(&(struct pollfd){.fd = other->channel}, 1, 0) > 0)
            watcher_free(other);
    if (log->watcher_count == WATCHERS_MAX)
        return fail(EBUSY, "its events have %d readers already", WATCHERS_MAX);
    SCOPED_FREE struct log_watcher *made = malloc(sizeof(*made));
    NEED(made);
    *made = (struct log_watcher){
        .log = log, .at = log->start, .until = recent_only ? log->end : UINT64_MAX};
    NEED(made->writable = event_new(log->loop, *channel, EV_WRITE, on_room, made));

    struct log_watcher *watcher = TAKE(made);
    watcher->channel = fd_take(channel);
    TAILQ_INSERT_TAIL(&log->watchers, watcher, siblings);
    log->watcher_count++;
    on_room(-1, 0, watcher);
    return 0;
}

void event_log_close(struct event_log *log)
{
    LIST_EACH (watcher, &log->watchers) {
        if (watcher->until > log->end)
            watcher->until = log->end;
        while (feed(watcher) == -EAGAIN &&
               poll(&(struct pollfd){watcher->channel, POLLOUT, 0}, 1, CLOSE_MILLISECONDS) > 0)
            continue;
        watcher_free(watcher);
    }
    free(TAKE(log->records));
}
