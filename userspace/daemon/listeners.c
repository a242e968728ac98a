#include "daemon/listeners.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/event.h"
#include "base/path.h"
#include "base/text.h"
#include "daemon/sandbox_entry.h"
#include "ipc/frontends.h"
#include "ipc/peer.h"
#include "ipc/unix.h"

#define CONNECTIONS_PER_CALLER 128
#define CONNECTIONS_MAX 2048
#define REQUEST_BYTES_UNTRUSTED (256 << 10)
#define ADOPTION_MILLISECONDS 5000
#define PAUSE_MILLISECONDS 100
#define SPARE_MILLISECONDS 10

struct front {
    TAILQ_ENTRY(front) siblings;
    struct agent *agent;
    bool web;
    uid_t uid;
    int link;
    waker *waker;
};

/* A front that waits for a client. It is born in a caller's cgroup, so it is for that one alone. */
struct spare {
    uid_t account;
    int link;
    bool wanted;
};

struct doors {
    int api, web;
    struct spare trusted_spare, guest_spare; /* the second is for the other caller who came last */
    bool web_served;
    waker *accepting, *opening, *upkeep, *expiry;
};

static void front_free(struct front *front)
{
    TAILQ_REMOVE(&front->agent->fronts, front, siblings);
    waker_free(&front->waker);
    fd_close(&front->link);
    free(front);
}

static void note_refusal(struct agent *agent, uid_t uid, const char *op, int result)
{
    if (result != -EPERM && result != -EDQUOT)
        return;
    ++*(result == -EPERM ? &agent->metrics.refused_rights : &agent->metrics.refused_quota);
    json_auto_t *line = event_to_json(&(struct event){.kind = EVENT_LIFECYCLE,
                                                      .verdict = VERDICT_DENY,
                                                      .operation = op,
                                                      .target = "request",
                                                      .rule = "baseline:agent",
                                                      .error = error_message()},
                                      "");
    json_object_set_new(line, "caller", json_integer(uid));
    audit_write(&agent->audit, line);
}

CALLBACK(on_request)
{
    struct front *front = context;
    struct agent *agent = front->agent;
    bool trusted = !front->web && agent_trusts(agent, front->uid);
    SCOPED_PARCEL request = {0};
    int result = packet_receive(fd, trusted ? PACKET_BYTES_MAX : REQUEST_BYTES_UNTRUSTED, &request);

    if (result == -EAGAIN)
        return;
    if (request.fd_count != 1) {
        if (result < 0 && result != -EPIPE)
            say("a front is dropped: %s", error_message());
        agent->doors->web_served &= !front->web;
        if (front->web)
            timer_set(agent->doors->upkeep, PAUSE_MILLISECONDS);
        front_free(front);
        return;
    }
    if (result == 0)
        result = front->web ? agent_serve_web(agent, request.json, request.fds[0])
                            : agent_serve(agent, front->uid, request.json, &request.fds[0]);
    if (result < 0) {
        packet_answer(request.fds[0], result, NULL, NULL, 0);
        note_refusal(agent, front->uid, json_member(request.json, "op"), result);
    }
}

/* Takes `link`, and lends `socket` to the front behind it. */
static int add_front(struct agent *agent, int link, int socket, bool web, uid_t uid)
{
    SCOPED_FD own = link;
    SCOPED_FREE struct front *front = malloc(sizeof(*front));

    TRY(link);
    NEED(front);
    TRY(packet_send(link, json_pack("{sI}", "patience", (json_int_t)agent->settings.patience),
                    &socket, 1));
    *front = (struct front){.agent = agent, .web = web, .uid = uid, .link = link};
    TRY(loop_watch(agent->loop, link, on_request, front, &front->waker));
    fd_take(&own);
    struct front *added = TAKE(front);
    TAILQ_INSERT_TAIL(&agent->fronts, added, siblings);
    return 0;
}

/*
 * What a front holds, and the files that it copies in, count to its caller. Root's stay outside the
 * bounds, so that root can always call.
 */
static int start_api_front(const struct agent *agent, uid_t account)
{
    SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
    SCOPED_ARENA arena = {0};

    if (agent_trusts(agent, account))
        return front_start(agent->program, &agent->caller, FRONT_API, NULL);
    TRY(caller_cgroups_open(&arena, &agent->bounds, account, &cgroups));
    return front_start(agent->program, &agent->caller, FRONT_API, &cgroups.helpers);
}

/* Returns the link of a spare front, or -1, and has the next one started soon. */
static int take_spare(struct agent *agent, uid_t account)
{
    struct doors *doors = agent->doors;
    struct spare *spare =
        agent_trusts(agent, account) ? &doors->trusted_spare : &doors->guest_spare;

    if (spare->account != account)
        fd_close(&spare->link);
    spare->account = account;
    spare->wanted = true;
    if (spare == &doors->guest_spare)
        timer_set(doors->expiry, agent->settings.pool_idle);
    if (!evtimer_pending(doors->upkeep, NULL))
        timer_set(doors->upkeep, SPARE_MILLISECONDS);
    return fd_take(&spare->link);
}

static void renew_spare(const struct agent *agent, struct spare *spare)
{
    if (spare->wanted && spare->link < 0)
        spare->link = start_api_front(agent, spare->account);
}

CALLBACK(on_expiry)
{
    struct doors *doors = context;

    fd_close(&doors->guest_spare.link);
    doors->guest_spare.wanted = false;
}

bool doors_serve(const struct agent *agent, uid_t account)
{
    if (agent_trusts(agent, account))
        return false;
    LIST_EACH (front, &agent->fronts)
        if (front->uid == account)
            return true;
    return agent->doors->guest_spare.link >= 0 && agent->doors->guest_spare.account == account;
}

static int admit(struct agent *agent, int socket, struct ucred *peer)
{
    size_t own = 0, all = 0;

    TRY(peer_identify(socket, peer));
    LIST_EACH (front, &agent->fronts) {
        own += !front->web && front->uid == peer->uid;
        all++;
    }
    if (agent_trusts(agent, peer->uid) ? own >= CONNECTIONS_MAX
                                       : own >= CONNECTIONS_PER_CALLER || all >= CONNECTIONS_MAX)
        return fail(EDQUOT, "too many connections are open; one can carry many calls");
    uid_t account = agent_account(agent, peer->uid);
    int spare = take_spare(agent, account);
    if (spare >= 0 && add_front(agent, spare, socket, false, peer->uid) == 0)
        return 0;
    return add_front(agent, start_api_front(agent, account), socket, false, peer->uid);
}

/* An empty SETTINGS frame, then a GOAWAY with the reason. Nothing of the client's is read. */
static void turn_away(int socket)
{
    enum {
        SETTINGS = 4,
        GOAWAY = 7,
        REFUSED_STREAM = 7,
        HEAD = 26,
        REASON_MAX = 200
    };
    size_t length = strnlen(error_message(), REASON_MAX);
    char frames[HEAD + REASON_MAX] = {
        [3] = SETTINGS, [11] = (char)(8 + length), [12] = GOAWAY, [25] = REFUSED_STREAM};

    memcpy(frames + HEAD, error_message(), length);
    send(socket, frames, HEAD + length, MSG_NOSIGNAL | MSG_DONTWAIT);
}

CALLBACK(on_caller)
{
    struct agent *agent = context;
    SCOPED_FD socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct ucred peer = {0};

    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        event_del(agent->doors->accepting);
        timer_set(agent->doors->opening, PAUSE_MILLISECONDS);
    }
    int result = socket < 0 ? 0 : admit(agent, socket, &peer);
    if (result < 0) {
        turn_away(socket);
        note_refusal(agent, peer.uid, "connect", result);
    }
}

CALLBACK(on_upkeep)
{
    struct agent *agent = context;
    struct doors *doors = agent->doors;

    renew_spare(agent, &doors->trusted_spare);
    renew_spare(agent, &doors->guest_spare);
    if (doors->web >= 0 && !doors->web_served)
        doors->web_served =
            add_front(agent, front_start(agent->program, &agent->caller, FRONT_METRICS, NULL),
                      doors->web, true, 0) == 0;
    if (doors->web >= 0 && !doors->web_served)
        timer_set(doors->upkeep, PAUSE_MILLISECONDS);
}

/* For systemd's Type=notify. */
static void notify_ready(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    SCOPED_FD fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (length == 0 || length >= sizeof(address.sun_path))
        return;
    memcpy(address.sun_path, path, length);
    if (*path == '@')
        *address.sun_path = '\0';
    sendto(fd, "READY=1", strlen("READY=1"), MSG_DONTWAIT, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + length);
}

CALLBACK(on_opening)
{
    struct agent *agent = context;

    if (waker_arm(agent->doors->accepting) < 0) {
        say("cannot take callers yet: %s", error_message());
        timer_set(agent->doors->opening, PAUSE_MILLISECONDS);
        return;
    }
    if (agent->open)
        return;
    agent->open = true;
    notify_ready();
    print_line(stderr, "baileyd: listening at %s", agent->settings.socket);
}

void doors_consider(struct agent *agent)
{
    if (!agent->open && !agent->stopping && !members_adopting(agent))
        timer_set(agent->doors->opening, 0);
}

static int listen_api(struct arena *arena, const char *path)
{
    const char *folder = path_parent(arena, path);

    NEED(folder);
    if (mkdir(folder, 0755) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder %s", folder);
    /* Every user may call. The folder's mode can say otherwise. */
    return unix_listen(path, SOCK_STREAM, 0666);
}

int doors_listen(struct agent *agent)
{
    struct doors *doors = arena_alloc(agent->arena, 1, sizeof(*doors));

    NEED(doors);
    *doors = (struct doors){
        .web = -1, .trusted_spare = {agent->bounds.own_uid, -1, true}, .guest_spare.link = -1};
    if (!text_is(agent->settings.metrics, "off"))
        TRY(doors->web = front_listen_web(agent->settings.metrics));
    TRY(doors->api = listen_api(agent->arena, agent->settings.socket));
    NEED(doors->accepting =
             event_new(agent->loop, doors->api, EV_READ | EV_PERSIST, on_caller, agent));
    NEED(doors->opening = evtimer_new(agent->loop, on_opening, agent));
    NEED(doors->upkeep = evtimer_new(agent->loop, on_upkeep, agent));
    NEED(doors->expiry = evtimer_new(agent->loop, on_expiry, doors));
    agent->doors = doors;
    timer_set(doors->opening, ADOPTION_MILLISECONDS);
    timer_set(doors->upkeep, 0);
    return 0;
}

void doors_close(struct agent *agent)
{
    struct doors *doors = agent->doors;

    unlink(agent->settings.socket);
    waker_free(&doors->accepting);
    waker_free(&doors->opening);
    waker_free(&doors->upkeep);
    waker_free(&doors->expiry);
    fd_close(&doors->api);
    fd_close(&doors->web);
    fd_close(&doors->trusted_spare.link);
    fd_close(&doors->guest_spare.link);
    LIST_EACH (front, &agent->fronts)
        front_free(front);
}
