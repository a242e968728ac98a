#include "daemon/watch.h"

#include <sys/socket.h>

#include "base/fd.h"

#define WATCHERS_PER_CALLER 64
#define BUFFER_BYTES (1 << 20)

struct watcher {
    TAILQ_ENTRY(watcher) siblings;
    struct agent *agent;
    uid_t uid;
    const struct member *member; /* null for all of the caller's */
    bool ended;                  /* it waits for room to be told so */
    uint64_t lost;
    int channel;
    waker *waker;
};

static void watcher_free(struct watcher *watcher)
{
    TAILQ_REMOVE(&watcher->agent->watchers, watcher, siblings);
    waker_free(&watcher->waker);
    fd_close(&watcher->channel);
    free(watcher);
}

static void send_event(struct watcher *watcher, json_t *event)
{
    json_t *own = watcher->lost ? json_copy(event) : json_incref(event);

    if (watcher->lost)
        json_object_set_new(own, "lost", json_integer((json_int_t)watcher->lost));
    if (packet_send(watcher->channel, own, NULL, 0) == 0) {
        watcher->lost = 0;
    } else {
        watcher->lost++;
        watcher->agent->metrics.lost_to_watchers++;
    }
}

CALLBACK(on_hangup)
{
    watcher_free(context);
}

CALLBACK(on_room)
{
    struct watcher *watcher = context;

    if (watcher->lost)
        packet_answer(fd,
                      fail(ENOSPC, "the last %llu events came faster than they were read",
                           (unsigned long long)watcher->lost),
                      NULL, NULL, 0);
    else
        packet_send(fd, json_pack("{sb}", "end", true), NULL, 0);
    watcher_free(watcher);
}

static void end(struct watcher *watcher)
{
    watcher->ended = true;
    watcher->member = NULL;
    waker_free(&watcher->waker);
    watcher->waker = event_new(watcher->agent->loop, watcher->channel, EV_WRITE, on_room, watcher);
    if (!watcher->waker || event_add(watcher->waker, NULL) < 0)
        watcher_free(watcher);
}

static bool follows(const struct watcher *watcher, const struct member *member)
{
    return !watcher->ended &&
           (watcher->member ? watcher->member == member : member_is_visible(member, watcher->uid));
}

int watcher_add(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    const char *id = json_member(request, "sandbox");
    struct member *named = NULL;
    size_t count = 0;

    LIST_EACH (other, &agent->watchers)
        count += other->uid == uid;
    if (count >= WATCHERS_PER_CALLER)
        return fail(EDQUOT, "you are watching events %d times already", WATCHERS_PER_CALLER);
    members_catch_up(agent, uid);
    if (id)
        TRY(member_find(agent, uid, id, &named));
    SCOPED_FREE struct watcher *made = malloc(sizeof(*made));
    NEED(made);
    *made = (struct watcher){.agent = agent, .uid = uid, .member = named};
    TRY(loop_watch(agent->loop, *channel, on_hangup, made, &made->waker));
    struct watcher *watcher = TAKE(made);
    watcher->channel = fd_take(channel);
    TAILQ_INSERT_TAIL(&agent->watchers, watcher, siblings);
    setsockopt(watcher->channel, SOL_SOCKET, SO_SNDBUFFORCE, &(int){BUFFER_BYTES}, sizeof(int));
    LIST_EACH (member, &agent->members)
        if (follows(watcher, member))
            JSON_EACH (event, member->recent)
                send_event(watcher, event);
    if (json_flag(request, "recent_only"))
        end(watcher);
    return 0;
}

void watchers_deliver(const struct member *member, json_t *event)
{
    LIST_EACH (watcher, &member->agent->watchers)
        if (follows(watcher, member))
            send_event(watcher, event);
}

void watchers_end(const struct member *member)
{
    LIST_EACH (watcher, &member->agent->watchers)
        if (watcher->member == member)
            end(watcher);
}
