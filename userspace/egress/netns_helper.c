#include "egress/netns_helper.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"
#include "base/text.h"
#include "enforce/tproxy.h"
#include "enforce/veth.h"
#include "init/channel.h"
#include "ipc/parcel.h"
#include "netrules/endpoint.h"

enum {
    KEPT_NAMESPACE,
    KEPT_GATEWAY,
    KEPT_INLET,
    KEPT_LISTENERS
};

struct porter {
    const publications *published;
    int kept[KEPT_LISTENERS + PUBLISHED_MAX];
    size_t kept_count;
    int deliveries;
};

static int listen_on_host(const struct publication *publication)
{
    union bly_address loopback = address_loopback(true);
    union endpoint local = endpoint_of(&loopback, publication->host_port);
    SCOPED_FD fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &local.any, sizeof(local)) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno("%s: cannot listen on 127.0.0.1:%u", publication->label,
                          publication->host_port);
    return fd_take(&fd);
}

/* Takes over the descriptors. */
static int hand_to_gateway(const struct porter *porter, const char *op, int *fds, size_t count)
{
    int gateway = porter->kept[KEPT_GATEWAY];
    int result = parcel_send(gateway, json_pack("{ss}", "op", op), fds, count);
    SCOPED_PARCEL answer = {0};

    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
    return result < 0 ? result : parcel_await(gateway, &answer);
}

static int set_up(struct porter *porter, const struct caller *caller)
{
    int sockets[STEER_SOCKETS];

    TRY(steer_enter(porter->kept[KEPT_NAMESPACE]));
    /* The sandbox's first process may not have come to this yet. */
    TRY(loopback_up());
    for (int ipv4 = 1; ipv4 >= 0; ipv4--) {
        int result = steer(ipv4, sockets);

        if (result == -EAFNOSUPPORT && !ipv4)
            break;
        TRY(result);
        TRY(hand_to_gateway(porter, "listen", sockets, STEER_SOCKETS));
    }
    if (porter->published->count == 0)
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return fail_errno("cannot make a socket pair");
    porter->deliveries = sockets[1];
    TRY(hand_to_gateway(porter, "publish", sockets, 1));
    fd_close(&porter->kept[KEPT_NAMESPACE]);
    fd_close(&porter->kept[KEPT_GATEWAY]);
    TRY(helper_drop_privilege(HELPER_CONFINED, caller));
    /* It is a copy of the supervisor, whose environment may hold a secret. */
    if (setsid() < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno("cannot protect the process");
    return 0;
}

static int connect_inside(uint16_t port, bool ipv4)
{
    union bly_address loopback = address_loopback(ipv4);
    union endpoint inner = endpoint_of(&loopback, port);
    SCOPED_FD fd = socket(inner.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = {.tv_sec = 2};

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        connect(fd, &inner.any, sizeof(inner)) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();
    return fd_take(&fd);
}

static int connect_through_init(int inlet, uint16_t port)
{
    struct timeval patience = {.tv_sec = 10};
    unsigned char error = EAGAIN;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();
    SCOPED_FD fd = ends[0];
    int result = channel_send(
        inlet,
        &(struct message){.type = MESSAGE_CONNECT, .value = port, .fds = {ends[1]}, .fd_count = 1});
    fd_close(&ends[1]);
    TRY(result);
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        read(fd, &error, 1) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();
    return error ? -error : fd_take(&fd);
}

static int connect_to_port(const struct porter *porter, uint16_t port)
{
    if (porter->kept[KEPT_INLET] >= 0)
        return connect_through_init(porter->kept[KEPT_INLET], port);
    int fd = connect_inside(port, true);
    return fd == -ECONNREFUSED ? connect_inside(port, false) : fd;
}

static void let_in(const struct porter *porter, int listener, const struct publication *publication)
{
    SCOPED_FD outer = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (outer < 0)
        return;
    SCOPED_FD inner = connect_to_port(porter, publication->port);
    json_t *json =
        json_pack("{so so ss*}", "target", json_sprintf("localhost:%u", publication->port), "rule",
                  json_text(publication->label), "error", inner < 0 ? strerror(-inner) : NULL);
    parcel_send(porter->deliveries, json, (int[]){outer, inner}, inner < 0 ? 0 : 2);
}

/* Until the supervisor or the gateway has gone. */
static void serve(const struct porter *porter)
{
    struct pollfd watched[2 + PUBLISHED_MAX] = {{.fd = STDIN_FILENO, .events = POLLIN},
                                                {.fd = porter->deliveries, .events = POLLIN}};
    size_t count = porter->published->count;

    for (size_t i = 0; i < count; i++)
        watched[2 + i] = (struct pollfd){.fd = porter->kept[KEPT_LISTENERS + i], .events = POLLIN};
    while (TEMP_FAILURE_RETRY(poll(watched, 2 + count, -1)) > 0 && !watched[0].revents &&
           !watched[1].revents)
        for (size_t i = 0; i < count; i++)
            if (watched[2 + i].revents)
                let_in(porter, watched[2 + i].fd, &porter->published->at[i]);
}

static void close_listeners(struct porter *porter)
{
    while (porter->kept_count > KEPT_LISTENERS)
        fd_close(&porter->kept[--porter->kept_count]);
}

int porter_start(int network_namespace, int gateway, int inlet, const publications *published,
                 const struct caller *caller, struct helper *out)
{
    SCOPED(close_listeners)
    struct porter porter = {published, {network_namespace, gateway, inlet}, KEPT_LISTENERS, -1};
    SCOPED_PARCEL answer = {0};

    VEC_EACH (publication, published)
        TRY(porter.kept[porter.kept_count++] = listen_on_host(publication));
    pid_t pid = helper_fork(porter.kept, porter.kept_count, out);
    TRY(pid);
    if (pid == 0) {
        int result = set_up(&porter, caller);
        int answered = parcel_answer(STDIN_FILENO, result, NULL, NULL, 0);

        if (answered < 0 && answered != -EPIPE)
            say("the porter: %s", error_message());
        if (answered == 0 && result == 0 && published->count > 0)
            serve(&porter);
        _exit(0);
    }
    int result = parcel_await(out->socket, &answer);
    return result < 0 ? fail_within(result, "cannot give the sandbox a network") : 0;
}
