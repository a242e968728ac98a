#include "daemon/http_server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/text.h"
#include "daemon/frontends.h"
#include "daemon/login.h"
#include "ipc/helper.h"
#include "netrules/endpoint.h"
#include "telemetry/page.h"

#define LOGIN_BYTES_MAX 4096
#define WATCH_MILLISECONDS 500
#define WAIT_MILLISECONDS 10
#define LOGGED_STRANGERS_PER_SECOND 1

struct http_server {
    int listener, program, link;
    loop_event *logins, *watch;
    struct stat certificate, key;
    struct allowance strangers; /* who must not be able to rotate the audit log away */
};

static int serve_login(struct manager *manager, const struct message *request,
                       struct principal *principal)
{
    int ends[2];

    TRY(login_check(manager, request->json, principal));
    TRY(callers_admit(&manager->callers, principal));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno("cannot make a socket pair");
    SCOPED_FD theirs = ends[0];
    SCOPED_FD frontends = ends[1];
    TRY(frontends_admit(manager, frontends, principal));
    message_send(request->fds[0],
                 json_pack("{sb}", "public_ports",
                           callers_rights(&manager->callers, principal)->public_ports),
                 &theirs, 1);
    return 0;
}

static void close_link(struct http_server *server)
{
    loop_event_free(&server->logins);
    fd_close(&server->link);
}

/* Every connection's process can write to the link, so what is malformed does not close it. */
CALLBACK(on_login)
{
    struct manager *manager = context;
    struct principal principal = {0};
    SCOPED_MESSAGE request = {0};
    int result = message_receive(fd, LOGIN_BYTES_MAX, &request);

    if (result == -EPIPE)
        close_link(manager->http);
    if (result < 0 || request.fd_count != 1 ||
        (result = serve_login(manager, &request, &principal)) == 0)
        return;
    message_answer(request.fds[0], result, NULL, NULL, 0);
    manager->metrics.refused_keys += result == -EKEYREJECTED;
    if (result != -ESRCH && (principal.name || allowance_take_at(&manager->http->strangers,
                                                                 LOGGED_STRANGERS_PER_SECOND)))
        frontends_note_failure(manager, principal.name ? &principal : NULL, "login", NULL, result);
}

static int open_tls_files(const struct settings *settings, struct message *start)
{
    const char *const paths[] = {settings->tls_certificate, settings->tls_key};

    for (size_t i = 0; settings->tls_key && i < COUNT(paths); i++)
        if ((start->fds[start->fd_count++] =
                 open(paths[i], O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) < 0)
            return fail_errno("cannot open %s", paths[i]);
    return 0;
}

/* The one that runs is replaced only by one that has started well. Its connections then finish. */
static int launch(struct manager *manager)
{
    SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
    SCOPED(helper_close) struct helper child = HELPER_NONE;
    const struct settings *settings = &manager->settings;
    struct http_server *server = manager->http;
    SCOPED_MESSAGE start = {.fds = {fcntl(server->listener, F_DUPFD_CLOEXEC, 0)}, .fd_count = 1};
    SCOPED_MESSAGE answer = {0};
    SCOPED_ARENA arena = {0};

    TRY(open_tls_files(settings, &start));
    TRY(caller_cgroups_open(&arena, &manager->bounds, HTTP_ACCOUNT, &cgroups));
    TRY(helper_run(server->program, HELPER_CONFINED, &manager->caller,
                   (struct helper_setup){
                       .name = FRONTEND_HTTP, .place = &cgroups.helpers, .fork_into = cgroup_fork},
                   &child));
    TRY(message_send(child.socket,
                     json_pack("{sI sI ss* ss*}", "patience", (json_int_t)settings->patience,
                               "lifetime", (json_int_t)settings->lifetime, "replicas",
                               settings->replicas, "replica", settings->replica),
                     start.fds, start.fd_count));
    TRY(message_await_answer(child.socket, (int)MIN(settings->start_timeout, INT32_MAX), &answer));
    close_link(server);
    server->link = fd_take(&child.socket);
    NEED(server->logins =
             event_new(manager->loop, server->link, EV_READ | EV_PERSIST, on_login, manager));
    return 0;
}

static bool tls_has_changed(const struct settings *settings, struct http_server *server)
{
    bool certificate =
        settings->tls_key && file_has_changed(settings->tls_certificate, &server->certificate);

    return (settings->tls_key && file_has_changed(settings->tls_key, &server->key)) || certificate;
}

CALLBACK(on_watch)
{
    struct manager *manager = context;
    struct http_server *server = manager->http;

    callers_refresh(&manager->callers);
    frontends_drop_revoked(manager);
    if ((tls_has_changed(&manager->settings, server) || !server->logins) && launch(manager) < 0)
        print_line(stderr, "baileyd: --http: %s", error_message());
    if (manager->open && server->logins)
        loop_event_arm(server->logins);
    timer_set(server->watch, manager->open ? WATCH_MILLISECONDS : WAIT_MILLISECONDS);
}

static int check_exposure(const struct settings *settings, int listener)
{
    union endpoint local = {0};

    if (getsockname(listener, &local.any, &(socklen_t){sizeof(local)}) < 0)
        return fail_errno("cannot look at the socket");
    bool is_loopback = local.any.sa_family == AF_INET
                           ? ntohl(local.ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                           : IN6_IS_ADDR_LOOPBACK(&local.ipv6.sin6_addr);
    if (is_loopback || settings->tls_key || settings->behind_proxy)
        return 0;
    return fail(EINVAL,
                "keys would cross the network to %s unencrypted; give --tls-cert and --tls-key, or "
                "--behind-proxy if a proxy ends TLS for it",
                settings->http);
}

int http_server_start(struct manager *manager)
{
    const struct settings *settings = &manager->settings;
    struct http_server *server;

    if (!settings->http)
        return 0;
    NEED(manager->http = server = arena_alloc(manager->arena, 1, sizeof(*server)));
    server->link = -1;
    TRY(logins_open(manager));
    TRY(server->listener = page_listen("--http", settings->http));
    TRY(server->program = helper_open(FRONTEND_HTTP, NULL));
    tls_has_changed(settings, server);
    int result = check_exposure(settings, server->listener) ?: launch(manager);
    if (result < 0)
        return fail_within(result, "--http");
    NEED(server->watch = evtimer_new(manager->loop, on_watch, manager));
    timer_set(server->watch, 0);
    return 0;
}

void http_server_stop(struct manager *manager)
{
    struct http_server *server = TAKE(manager->http);

    if (!server)
        return;
    close_link(server);
    loop_event_free(&server->watch);
    fd_close(&server->listener);
}
