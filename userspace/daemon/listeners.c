#include "daemon/listeners.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "daemon/binder.h"
#include "daemon/frontends.h"
#include "daemon/sandbox_entry.h"
#include "ipc/peer.h"
#include "ipc/unix.h"
#include "sandbox/binder_link.h"
#include "telemetry/page.h"

#define ADOPTION_MILLISECONDS 5000
#define PAUSE_MILLISECONDS 100

struct listeners {
    int api, binding;
    const char *binding_path;
    loop_event *accepting, *accepting_runs, *opening, *resuming_runs;
};

static int admit(struct manager *manager, int socket, struct principal *principal)
{
    struct ucred peer = {0};
    int identified = peer_identify(socket, &peer);

    *principal = principal_of_uid(manager, peer.uid);
    return identified ?: frontends_admit(manager, socket, principal);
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
        accept_or_pause(manager->listeners->accepting_runs, manager->listeners->resuming_runs);
    struct ucred peer = {0};
    int result = socket < 0 ? 0 : peer_identify(socket, &peer) ?: binder_start(manager, socket, &peer);

    if (result < 0) {
        struct principal principal = principal_of_uid(manager, peer.uid);

        if (result == -EPERM || result == -EDQUOT)
            frontends_note_failure(manager, &principal, "bind", NULL, result);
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
        frontends_note_failure(manager, &principal, "connect", NULL, result);
    }
}

CALLBACK(on_resuming_runs)
{
    struct listeners *listeners = context;

    if (listeners->accepting_runs && loop_event_arm(listeners->accepting_runs) < 0)
        timer_set(listeners->resuming_runs, PAUSE_MILLISECONDS);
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
    listeners->binding = -1;
    TRY(frontends_open(manager));
    if (!text_is(manager->settings.metrics, "off")) {
        int web = page_listen("--metrics", manager->settings.metrics);

        TRY(web);
        frontends_serve_metrics(manager, web);
    }
    TRY(listeners->api = listen_api(manager->arena, manager->settings.socket));
    if (manager->caller.privileged)
        TRY(listen_for_runs(manager, listeners));
    NEED(listeners->accepting =
             event_new(manager->loop, listeners->api, EV_READ | EV_PERSIST, on_caller, manager));
    NEED(listeners->opening = evtimer_new(manager->loop, on_opening, manager));
    NEED(listeners->resuming_runs = evtimer_new(manager->loop, on_resuming_runs, listeners));
    manager->listeners = listeners;
    timer_set(listeners->opening, ADOPTION_MILLISECONDS);
    timer_set(listeners->resuming_runs, 0);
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
    loop_event_free(&listeners->resuming_runs);
    fd_close(&listeners->api);
    fd_close(&listeners->binding);
    frontends_close(manager);
}
