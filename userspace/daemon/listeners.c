#include "daemon/listeners.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/event.h"
#include "base/path.h"
#include "base/text.h"
#include "daemon/binder.h"
#include "daemon/requests.h"
#include "daemon/sandbox_entry.h"
#include "ipc/helper.h"
#include "ipc/peer.h"
#include "ipc/unix.h"
#include "sandbox/binder_link.h"
#include "telemetry/page.h"

#define CONNECTIONS_PER_CALLER 128
#define CONNECTIONS_MAX 2048
#define REQUEST_BYTES_UNTRUSTED (256 << 10)
#define ADOPTION_MILLISECONDS 5000
#define PAUSE_MILLISECONDS 100
#define SPARE_MILLISECONDS 10

struct frontend {
    TAILQ_ENTRY(frontend) siblings;
    struct manager *manager;
    bool web;
    struct principal principal;
    int link;
    loop_event *readable;
};

/*
 * A frontend that waits for a client. It is born in a caller's cgroup, so it is for that one alone.
 */
struct spare {
    uid_t account;
    int link;
    bool wanted;
};

struct listeners {
    int api, web, binding;
    const char *binding_path;
    struct spare trusted_spare, guest_spare; /* the second is for the other caller who came last */
    bool web_served;
    loop_event *accepting, *accepting_runs, *opening, *upkeep, *expiry;
};

static void frontend_free(struct frontend *frontend)
{
    TAILQ_REMOVE(&frontend->manager->frontends, frontend, siblings);
    loop_event_free(&frontend->readable);
    fd_close(&frontend->link);
    free(frontend);
}

static void note_refusal(struct manager *manager, const struct principal *principal, const char *op,
                         int result)
{
    if (result != -EPERM && result != -EDQUOT)
        return;
    ++*(result == -EPERM ? &manager->metrics.refused_rights : &manager->metrics.refused_quota);
    json_auto_t *line = event_to_json(&(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                            .verdict = VERDICT_DENY,
                                                            .operation = op,
                                                            .target = "request",
                                                            .rule = "baseline:agent",
                                                            .error = error_message()},
                                      "");
    json_object_set_new(line, "caller", json_integer(principal->name));
    audit_write(&manager->audit, line);
}

CALLBACK(on_request)
{
    struct frontend *frontend = context;
    struct manager *manager = frontend->manager;
    bool trusted = !frontend->web && frontend->principal.trusted;
    SCOPED_MESSAGE request = {0};
    int result =
        message_receive(fd, trusted ? MESSAGE_BYTES_MAX : REQUEST_BYTES_UNTRUSTED, &request);

    if (result == -EAGAIN)
        return;
    if (request.fd_count != 1) {
        if (result < 0 && result != -EPIPE)
            say("a frontend is dropped: %s", error_message());
        manager->listeners->web_served &= !frontend->web;
        if (frontend->web)
            timer_set(manager->listeners->upkeep, PAUSE_MILLISECONDS);
        frontend_free(frontend);
        return;
    }
    if (result == 0)
        result = frontend->web
                     ? requests_serve_web(manager, request.json, request.fds[0])
                     : requests_serve(manager, &frontend->principal, request.json, &request.fds[0]);
    if (result < 0) {
        message_answer(request.fds[0], result, NULL, NULL, 0);
        note_refusal(manager, &frontend->principal, json_member(request.json, "op"), result);
    }
}

/* `cgroup` may be null. Returns the link to the new frontend. */
static int start_frontend(const struct manager *manager, const char *role,
                          const struct cgroup *cgroup)
{
    SCOPED(helper_close) struct helper child = HELPER_NONE;
    pid_t pid = helper_run(
        manager->program, HELPER_CONFINED, &manager->caller,
        (struct helper_setup){.name = role, .place = cgroup, .fork_into = cgroup_fork}, &child);

    TRY(pid);
    if (cgroup)
        oom_kill_first(pid);
    return fd_take(&child.socket);
}

/* Takes `link`, and lends `socket` to the frontend behind it. */
static int add_frontend(struct manager *manager, int link, int socket, bool web,
                        const struct principal *principal)
{
    SCOPED_FD own = link;
    SCOPED_FREE struct frontend *frontend = malloc(sizeof(*frontend));

    TRY(link);
    NEED(frontend);
    TRY(message_send(link, json_pack("{sI}", "patience", (json_int_t)manager->settings.patience),
                     &socket, 1));
    *frontend =
        (struct frontend){.manager = manager, .web = web, .principal = *principal, .link = link};
    TRY(loop_watch(manager->loop, link, on_request, frontend, &frontend->readable));
    fd_take(&own);
    struct frontend *added = TAKE(frontend);
    TAILQ_INSERT_TAIL(&manager->frontends, added, siblings);
    return 0;
}

/*
 * What a frontend holds, and the files that it copies in, count to its caller. Root's stay outside
 * the bounds, so that root can always call.
 */
static int start_api_frontend(const struct manager *manager, uid_t account)
{
    SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
    SCOPED_ARENA arena = {0};

    if (account == manager->bounds.own_uid)
        return start_frontend(manager, FRONTEND_API, NULL);
    TRY(caller_cgroups_open(&arena, &manager->bounds, account, &cgroups));
    return start_frontend(manager, FRONTEND_API, &cgroups.helpers);
}

/* Returns the link of a spare frontend, or -1, and has the next one started soon. */
static int take_spare(struct manager *manager, uid_t account)
{
    struct listeners *listeners = manager->listeners;
    struct spare *spare =
        account == manager->bounds.own_uid ? &listeners->trusted_spare : &listeners->guest_spare;

    if (spare->account != account)
        fd_close(&spare->link);
    spare->account = account;
    spare->wanted = true;
    if (spare == &listeners->guest_spare)
        timer_set(listeners->expiry, manager->settings.pool_idle);
    if (!evtimer_pending(listeners->upkeep, NULL))
        timer_set(listeners->upkeep, SPARE_MILLISECONDS);
    return fd_take(&spare->link);
}

static void renew_spare(const struct manager *manager, struct spare *spare)
{
    if (spare->wanted && spare->link < 0)
        spare->link = start_api_frontend(manager, spare->account);
}

CALLBACK(on_expiry)
{
    struct listeners *listeners = context;

    fd_close(&listeners->guest_spare.link);
    listeners->guest_spare.wanted = false;
}

bool listeners_serve(const struct manager *manager, uid_t account)
{
    if (account == manager->bounds.own_uid)
        return false;
    LIST_EACH (frontend, &manager->frontends)
        if (frontend->principal.account == account)
            return true;
    return manager->listeners->guest_spare.link >= 0 &&
           manager->listeners->guest_spare.account == account;
}

static int admit(struct manager *manager, int socket, struct principal *principal)
{
    struct ucred peer = {0};
    size_t own = 0, all = 0;
    int identified = peer_identify(socket, &peer);

    *principal = principal_of_uid(manager, peer.uid);
    TRY(identified);
    LIST_EACH (frontend, &manager->frontends) {
        own += !frontend->web && frontend->principal.name == principal->name;
        all++;
    }
    if (principal->trusted ? own >= CONNECTIONS_MAX
                           : own >= CONNECTIONS_PER_CALLER || all >= CONNECTIONS_MAX)
        return fail(EDQUOT, "too many connections are open; one can carry many calls");
    uid_t account = principal->account;
    int spare = take_spare(manager, account);
    if (spare >= 0 && add_frontend(manager, spare, socket, false, principal) == 0)
        return 0;
    return add_frontend(manager, start_api_frontend(manager, account), socket, false, principal);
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

/* After a shortage it stops `accepting`, for the timer `resuming` to start again. */
static int accept_or_pause(loop_event *accepting, loop_event *resuming)
{
    int socket = accept4(event_get_fd(accepting), NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        event_del(accepting);
        timer_set(resuming, PAUSE_MILLISECONDS);
    }
    return socket;
}

CALLBACK(on_run)
{
    struct manager *manager = context;
    SCOPED_FD socket =
        accept_or_pause(manager->listeners->accepting_runs, manager->listeners->upkeep);
    struct ucred peer = {0};
    int result = socket < 0 ? 0 : peer_identify(socket, &peer) ?: binder_start(manager, socket, &peer);

    if (result < 0) {
        struct principal principal = principal_of_uid(manager, peer.uid);

        note_refusal(manager, &principal, "bind", result);
        message_answer(socket, result, NULL, NULL, 0);
    }
}

CALLBACK(on_caller)
{
    struct manager *manager = context;
    SCOPED_FD socket = accept_or_pause(manager->listeners->accepting, manager->listeners->opening);
    struct principal principal;

    int result = socket < 0 ? 0 : admit(manager, socket, &principal);
    if (result < 0) {
        turn_away(socket);
        note_refusal(manager, &principal, "connect", result);
    }
}

CALLBACK(on_upkeep)
{
    struct manager *manager = context;
    struct listeners *listeners = manager->listeners;

    renew_spare(manager, &listeners->trusted_spare);
    renew_spare(manager, &listeners->guest_spare);
    if (listeners->web >= 0 && !listeners->web_served)
        listeners->web_served =
            add_frontend(manager, start_frontend(manager, FRONTEND_METRICS, NULL), listeners->web,
                         true, MANAGER_ITSELF(manager)) == 0;
    if ((listeners->accepting_runs && loop_event_arm(listeners->accepting_runs) < 0) ||
        (listeners->web >= 0 && !listeners->web_served))
        timer_set(listeners->upkeep, PAUSE_MILLISECONDS);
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
    struct manager *manager = context;

    if (loop_event_arm(manager->listeners->accepting) < 0) {
        say("cannot take callers yet: %s", error_message());
        timer_set(manager->listeners->opening, PAUSE_MILLISECONDS);
        return;
    }
    if (manager->open)
        return;
    manager->open = true;
    notify_ready();
    print_line(stderr, "baileyd: listening at %s", manager->settings.socket);
}

void listeners_consider(struct manager *manager)
{
    if (!manager->open && !manager->stopping && !entries_adopting(manager))
        timer_set(manager->listeners->opening, 0);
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

/* The API goes on without it where another agent shares the folder, or the path is too long. */
static int listen_for_runs(struct manager *manager, struct listeners *listeners)
{
    const char *folder = path_parent(manager->arena, manager->settings.socket), *path;

    NEED(folder && (path = path_join(manager->arena, folder, BINDER_SOCKET_NAME)));
    int fd = unix_listen(path, SOCK_SEQPACKET, 0666);
    if (fd == -EADDRINUSE || fd == -ENAMETOOLONG) {
        print_line(stderr, "baileyd: it binds no user's runs: %s", error_message());
        return 0;
    }
    TRY(listeners->binding = fd);
    listeners->binding_path = path;
    NEED(listeners->accepting_runs =
             event_new(manager->loop, fd, EV_READ | EV_PERSIST, on_run, manager));
    return 0;
}

int listeners_bind(struct manager *manager)
{
    struct listeners *listeners = arena_alloc(manager->arena, 1, sizeof(*listeners));

    NEED(listeners);
    *listeners = (struct listeners){.web = -1,
                                    .binding = -1,
                                    .trusted_spare = {manager->bounds.own_uid, -1, true},
                                    .guest_spare.link = -1};
    if (!text_is(manager->settings.metrics, "off"))
        TRY(listeners->web = page_listen(manager->settings.metrics));
    TRY(listeners->api = listen_api(manager->arena, manager->settings.socket));
    if (manager->caller.privileged)
        TRY(listen_for_runs(manager, listeners));
    NEED(listeners->accepting =
             event_new(manager->loop, listeners->api, EV_READ | EV_PERSIST, on_caller, manager));
    NEED(listeners->opening = evtimer_new(manager->loop, on_opening, manager));
    NEED(listeners->upkeep = evtimer_new(manager->loop, on_upkeep, manager));
    NEED(listeners->expiry = evtimer_new(manager->loop, on_expiry, listeners));
    manager->listeners = listeners;
    timer_set(listeners->opening, ADOPTION_MILLISECONDS);
    timer_set(listeners->upkeep, 0);
    return 0;
}

void listeners_close(struct manager *manager)
{
    struct listeners *listeners = manager->listeners;

    unlink(manager->settings.socket);
    if (listeners->binding_path)
        unlink(listeners->binding_path);
    loop_event_free(&listeners->accepting);
    loop_event_free(&listeners->accepting_runs);
    loop_event_free(&listeners->opening);
    loop_event_free(&listeners->upkeep);
    loop_event_free(&listeners->expiry);
    fd_close(&listeners->api);
    fd_close(&listeners->web);
    fd_close(&listeners->binding);
    fd_close(&listeners->trusted_spare.link);
    fd_close(&listeners->guest_spare.link);
    LIST_EACH (frontend, &manager->frontends)
        frontend_free(frontend);
}
