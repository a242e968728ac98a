#include "daemon/link.h"

#include <poll.h>
#include <sys/param.h>

#include "base/shortage.h"

#define BACKLOG_EVENTS_MAX 2048
#define BACKLOG_MAX 4096
#define FINISH_MILLISECONDS 5000

/* Returns whether some have to wait for room. */
static bool flush(struct manager_link *link)
{
    int result = 0;

    while (link->fd >= 0 && json_array_size(link->backlog) > 0 && result == 0)
        if ((result = message_send(link->fd, json_incref(json_array_get(link->backlog, 0)), NULL,
                                   0)) == 0)
            json_array_remove(link->backlog, 0);
    return (result == -EAGAIN || is_shortage(-result)) && loop_event_arm(link->writable) == 0;
}

CALLBACK(on_room)
{
    flush(context);
}

int link_open(struct manager_link *link, int fd, event_callback_fn on_request, void *context)
{
    struct event_base *loop = link->supervisor->loop;

    link->writable = event_new(loop, fd, EV_WRITE, on_room, link);
    link->fd = fd;
    if (!link->writable || loop_watch(loop, fd, on_request, context, &link->readable) < 0) {
        link_close(link);
        return fail(ENOMEM, "out of memory");
    }
    flush(link);
    return 0;
}

void link_close(struct manager_link *link)
{
    loop_event_free(&link->readable);
    loop_event_free(&link->writable);
    fd_close(&link->fd);
}

static void queue(struct manager_link *link, json_t *message, size_t limit)
{
    json_auto_t *owned = message;

    if (json_array_size(link->backlog) >= limit || json_array_append(link->backlog, owned) < 0)
        link->dropped++;
    flush(link);
}

void link_tell(struct manager_link *link, json_t *message)
{
    queue(link, message, BACKLOG_MAX);
}

/* Anyone may visit a public port, and a caller can fail as fast as it likes. */
void link_tell_request(struct manager_link *link, json_t *line)
{
    bool may_flood = json_object_get(line, "port") ||
                     (json_object_get(line, "error") && !json_object_get(line, "paths"));

    if (may_flood && !allowance_take(&link->visits))
        json_decref(TAKE(line));
    queue(link, json_pack("{ss so}", "op", "request", "line", line), BACKLOG_EVENTS_MAX);
}

static void note_usage(struct manager_link *link, struct usage usage, int64_t memory)
{
    link->measured = (struct link_usage){MAX((int64_t)link->measured.cpu_time, usage.cpu_time),
                                         MAX((int64_t)link->measured.oom_kills, usage.oom_kills),
                                         MAX(memory, 0)};
}

void link_measure(struct manager_link *link)
{
    const struct cgroup *cgroup = &link->supervisor->sandbox.cgroup;

    note_usage(link, cgroup_usage(cgroup), cgroup_memory(cgroup));
}

void link_finish(struct manager_link *link, bool clean)
{
    note_usage(link, link->supervisor->sandbox.usage, 0);
    link_tell_usage(link);
    link_tell(link, json_pack("{ss sb}", "op", "gone", "clean", clean));
    while (flush(link) && poll(&(struct pollfd){link->fd, POLLOUT, 0}, 1, FINISH_MILLISECONDS) > 0)
        continue;
}

void link_tell_usage(struct manager_link *link)
{
    const struct sandbox *sandbox = &link->supervisor->sandbox;
    uint64_t lost = link->dropped + sandbox->lost_events + sandbox->network.lost_events,
             bytes = sandbox->network.bytes_out;

    /* Stopping adds these to the sandbox's own count. */
    if (sandbox->init.pid > 0)
        lost += binding_lost_events(&sandbox->binding) + sandbox->events.lost;
    lost = MAX(lost, link->told_lost);
    if ((lost == link->told_lost && bytes == link->told_bytes &&
         memcmp(&link->measured, &link->told, sizeof(link->told)) == 0) ||
        json_array_size(link->backlog) >= BACKLOG_MAX - 2)
        return;
    link_tell(link,
              json_pack("{ss sI sI sI sI sI}", "op", "usage", "lost",
                        (json_int_t)(lost - link->told_lost), "bytes_out",
                        (json_int_t)(bytes - link->told_bytes), "cpu_microseconds",
                        (json_int_t)(link->measured.cpu_time - link->told.cpu_time), "oom_kills",
                        (json_int_t)(link->measured.oom_kills - link->told.oom_kills), "memory",
                        (json_int_t)link->measured.memory));
    link->told = link->measured;
    link->told_lost = lost;
    link->told_bytes = bytes;
}

void link_deliver(void *context, const struct audit_event *event)
{
    struct manager_link *link = context;
    const char *state = link->supervisor->state;
    bool announces =
        event->kind == EVENT_LIFECYCLE && !event->operation && text_is(event->target, state);

    /* A flood must neither keep the manager busy nor push other sandboxes out of its log. */
    if (event->verdict != VERDICT_ALLOW && !allowance_take(&link->denials)) {
        link->dropped++;
        return;
    }
    queue(link,
          json_pack("{ss so ss*}", "op", "event", "event",
                    event_to_json(event, link->supervisor->sandbox.id), "state",
                    announces ? state : NULL),
          announces ? BACKLOG_MAX : BACKLOG_EVENTS_MAX);
    if (event->kind == EVENT_LIFECYCLE && text_is(event->target, "completed"))
        link_tell_usage(link);
}
