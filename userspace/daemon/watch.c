#include "daemon/watch.h"

#include <sys/socket.h>

#include "base/fd.h"

#define WATCHERS_PER_CALLER 64
#define BUFFER_BYTES (1 << 20)

struct watcher {
    TAILQ_ENTRY(watcher) siblings;
    struct manager *manager;
    struct principal principal;
    const struct sandbox_entry *entry; /* null for all of the caller's */
    bool ended;                        /* it waits for room to be told so */
    uint64_t lost;
    int channel;
    loop_event *readable;
};

static void watcher_free(struct watcher *watcher)
{
    TAILQ_REMOVE(&watcher->manager->watchers, watcher, siblings);
    loop_event_free(&watcher->readable);
    fd_close(&watcher->channel);
    free(watcher);
}

static void send_event(struct watcher *watcher, json_t *event)
{
    json_t *own = watcher->lost ? json_copy(event) : json_incref(event);

    if (watcher->lost)
        json_object_set_new(own, "lost", json_integer((json_int_t)watcher->lost));
    if (message_send(watcher->channel, own, NULL, 0) == 0) {
        watcher->lost = 0;
    } else {
        watcher->lost++;
        watcher->manager->metrics.lost_to_watchers++;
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
        message_answer(fd,
                       fail(ENOSPC, "the last %llu events came faster than they were read",
                            (unsigned long long)watcher->lost),
                       NULL, NULL, 0);
    else
        message_send(fd, json_pack("{sb}", "end", true), NULL, 0);
    watcher_free(watcher);
}

static void end(struct watcher *watcher)
{
    watcher->ended = true;
    watcher->entry = NULL;
    loop_event_free(&watcher->readable);
    watcher->readable =
        event_new(watcher->manager->loop, watcher->channel, EV_WRITE, on_room, watcher);
    if (!watcher->readable || event_add(watcher->readable, NULL) < 0)
        watcher_free(watcher);
}

static bool follows(const struct watcher *watcher, const struct sandbox_entry *entry)
{
    return !watcher->ended && (watcher->entry ? watcher->entry == entry
                                              : entry_is_visible(entry, &watcher->principal));
}

int watcher_add(struct manager *manager, const struct principal *principal, const json_t *request,
                int *channel)
{
    const char *id = json_member(request, "sandbox");
    struct sandbox_entry *named = NULL;
    size_t count = 0;

    LIST_EACH (other, &manager->watchers)
        count += other->principal.name == principal->name;
    if (count >= WATCHERS_PER_CALLER)
        return fail(EDQUOT, "you are watching events %d times already", WATCHERS_PER_CALLER);
    entries_catch_up(manager, principal);
    if (id)
        TRY(entry_find(manager, principal, id, &named));
    SCOPED_FREE struct watcher *made = malloc(sizeof(*made));
    NEED(made);
    *made = (struct watcher){.manager = manager, .principal = *principal, .entry = named};
    TRY(loop_watch(manager->loop, *channel, on_hangup, made, &made->readable));
    struct watcher *watcher = TAKE(made);
    watcher->channel = fd_take(channel);
    TAILQ_INSERT_TAIL(&manager->watchers, watcher, siblings);
    setsockopt(watcher->channel, SOL_SOCKET, SO_SNDBUFFORCE, &(int){BUFFER_BYTES}, sizeof(int));
    LIST_EACH (entry, &manager->entries)
        if (follows(watcher, entry))
            JSON_EACH (event, entry->recent)
                send_event(watcher, event);
    if (json_flag(request, "recent_only"))
        end(watcher);
    return 0;
}

void watchers_deliver(const struct sandbox_entry *entry, json_t *event)
{
    LIST_EACH (watcher, &entry->manager->watchers)
        if (follows(watcher, entry))
            send_event(watcher, event);
}

void watchers_end(const struct sandbox_entry *entry)
{
    LIST_EACH (watcher, &entry->manager->watchers)
        if (watcher->entry == entry)
            end(watcher);
}
