#include "agent/doors.h"

#include <event2/util.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/member.h"
#include "base/event.h"
#include "base/path.h"
#include "base/peer.h"
#include "base/text.h"
#include "sandbox/helper.h"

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

struct doors {
    int api, web;
    int spare; /* the link of a front that waits for a client */
    bool web_served;
    waker *accepting, *opening, *upkeep;
};

static int start_front(const struct agent *agent, const char *role)
{
    int link = -1;
    pid_t pid = agent_fork(role, agent->program, &link, NULL);

    if (pid != 0)
        return pid < 0 ? pid : link;
    if (setsid() >= 0 && chdir("/") == 0 &&
        helper_drop_privilege(HELPER_CONFINED, &agent->caller) == 0)
        execveat(agent->program, "", (char *[]){(char *)role, NULL}, (char *[]){NULL},
                 AT_EMPTY_PATH);
    say("cannot start %s: %s", role, strerror(errno));
    _exit(1);
}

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

static int admit(struct agent *agent, int socket, struct ucred *peer)
{
    struct doors *doors = agent->doors;
    size_t own = 0, all = 0;

    TRY(peer_identify(socket, peer));
    LIST_EACH (front, &agent->fronts) {
        own += !front->web && front->uid == peer->uid;
        all++;
    }
    if (agent_trusts(agent, peer->uid) ? own >= CONNECTIONS_MAX
                                       : own >= CONNECTIONS_PER_CALLER || all >= CONNECTIONS_MAX)
        return fail(EDQUOT, "too many connections are open; one can carry many calls");
    if (!evtimer_pending(doors->upkeep, NULL))
        timer_set(doors->upkeep, SPARE_MILLISECONDS);
    if (doors->spare >= 0 &&
        add_front(agent, fd_take(&doors->spare), socket, false, peer->uid) == 0)
        return 0;
    return add_front(agent, start_front(agent, FRONT_API), socket, false, peer->uid);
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

    if (doors->spare < 0)
        doors->spare = start_front(agent, FRONT_API);
    if (doors->web >= 0 && !doors->web_served)
        doors->web_served =
            add_front(agent, start_front(agent, FRONT_METRICS), doors->web, true, 0) == 0;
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

    event_add(agent->doors->accepting, NULL);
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
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *folder = path_parent(arena, path);
    struct stat status;

    NEED(folder);
    if (strlen(path) >= sizeof(address.sun_path))
        return fail(ENAMETOOLONG, "--socket: %s is too long for a socket's path", path);
    memcpy(address.sun_path, path, strlen(path));
    if (mkdir(folder, 0755) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder %s", folder);
    SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode)) {
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 || errno != ECONNREFUSED)
            return fail(EADDRINUSE, "something listens at %s already", path);
        unlink(path);
    }
    /* Every user may call. The folder's mode can say otherwise. */
    mode_t mask = umask(0111);
    int bound = bind(fd, (struct sockaddr *)&address, sizeof(address));
    umask(mask);
    if (bound < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno("cannot listen at %s", path);
    return fd_take(&fd);
}

static int listen_web(const char *text)
{
    struct sockaddr_storage address = {0};
    int size = sizeof(address);

    if (evutil_parse_sockaddr_port(text, (struct sockaddr *)&address, &size) < 0 ||
        ((struct sockaddr_in *)&address)->sin_port == 0)
        return fail(EINVAL, "--metrics: '%s' is not like 127.0.0.1:9464, [::1]:9464 or off", text);
    SCOPED_FD fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0)
        return fail_errno("cannot make a socket for %s", text);
    /* The front of a warden that has just ended may have the port for a moment longer. */
    for (int try = 0; bind(fd, (struct sockaddr *)&address, size) < 0; try++) {
        if (errno != EADDRINUSE || try == 100)
            return fail_errno("--metrics: cannot listen at %s", text);
        usleep(10000);
    }
    return listen(fd, SOMAXCONN) < 0 ? fail_errno("cannot listen at %s", text) : fd_take(&fd);
}

int doors_listen(struct agent *agent)
{
    struct doors *doors = arena_alloc(agent->arena, 1, sizeof(*doors));

    NEED(doors);
    *doors = (struct doors){.web = -1, .spare = -1};
    if (!text_is(agent->settings.metrics, "off"))
        TRY(doors->web = listen_web(agent->settings.metrics));
    TRY(doors->api = listen_api(agent->arena, agent->settings.socket));
    NEED(doors->accepting =
             event_new(agent->loop, doors->api, EV_READ | EV_PERSIST, on_caller, agent));
    NEED(doors->opening = evtimer_new(agent->loop, on_opening, agent));
    NEED(doors->upkeep = evtimer_new(agent->loop, on_upkeep, agent));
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
    fd_close(&doors->api);
    fd_close(&doors->web);
    fd_close(&doors->spare);
    LIST_EACH (front, &agent->fronts)
        front_free(front);
}
