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
    KEPT_PORT_FORWARD,
    KEPT_LISTENERS
};

struct netns_helper {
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
static int hand_to_gateway(const struct netns_helper *netns_helper, const char *op, int *fds,
                           size_t count)
{
    int gateway = netns_helper->kept[KEPT_GATEWAY];
    int result = parcel_send(gateway, json_pack("{ss}", "op", op), fds, count);
    SCOPED_PARCEL answer = {0};

    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
    return result < 0 ? result : parcel_await(gateway, &answer);
}

static int set_up(struct netns_helper *netns_helper, const struct caller *caller)
{
    int sockets[TPROXY_SOCKETS];

    TRY(tproxy_enter(netns_helper->kept[KEPT_NAMESPACE]));
    /* The sandbox's first process may not have come to this yet. */
    TRY(loopback_up());
    for (int ipv4 = 1; ipv4 >= 0; ipv4--) {
        int result = tproxy_open(ipv4, sockets);

        if (result == -EAFNOSUPPORT && !ipv4)
            break;
        TRY(result);
        TRY(hand_to_gateway(netns_helper, "listen", sockets, TPROXY_SOCKETS));
    }
    if (netns_helper->published->count == 0)
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return fail_errno("cannot make a socket pair");
    netns_helper->deliveries = sockets[1];
    TRY(hand_to_gateway(netns_helper, "publish", sockets, 1));
    fd_close(&netns_helper->kept[KEPT_NAMESPACE]);
    fd_close(&netns_helper->kept[KEPT_GATEWAY]);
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

static int connect_through_init(int port_forward, uint16_t port)
{
    struct timeval patience = {.tv_sec = 10};
    unsigned char error = EAGAIN;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();
    SCOPED_FD fd = ends[0];
    int result = channel_send(
        port_forward,
        &(struct message){.type = MESSAGE_CONNECT, .value = port, .fds = {ends[1]}, .fd_count = 1});
    fd_close(&ends[1]);
    TRY(result);
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        read(fd, &error, 1) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();
    return error ? -error : fd_take(&fd);
}

static int connect_to_port(const struct netns_helper *netns_helper, uint16_t port)
{
    if (netns_helper->kept[KEPT_PORT_FORWARD] >= 0)
        return connect_through_init(netns_helper->kept[KEPT_PORT_FORWARD], port);
    int fd = connect_inside(port, true);
    return fd == -ECONNREFUSED ? connect_inside(port, false) : fd;
}

static void let_in(const struct netns_helper *netns_helper, int listener,
                   const struct publication *publication)
{
    SCOPED_FD outer = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (outer < 0)
        return;
    SCOPED_FD inner = connect_to_port(netns_helper, publication->port);
    json_t *json =
        json_pack("{so so ss*}", "target", json_sprintf("localhost:%u", publication->port), "rule",
                  json_text(publication->label), "error", inner < 0 ? strerror(-inner) : NULL);
    parcel_send(netns_helper->deliveries, json, (int[]){outer, inner}, inner < 0 ? 0 : 2);
}

/* Until the supervisor or the gateway has gone. */
static void serve(const struct netns_helper *netns_helper)
{
    struct pollfd watched[2 + PUBLISHED_MAX] = {{.fd = STDIN_FILENO, .events = POLLIN},
                                                {.fd = netns_helper->deliveries, .events = POLLIN}};
    size_t count = netns_helper->published->count;

    for (size_t i = 0; i < count; i++)
        watched[2 + i] =
            (struct pollfd){.fd = netns_helper->kept[KEPT_LISTENERS + i], .events = POLLIN};
    while (TEMP_FAILURE_RETRY(poll(watched, 2 + count, -1)) > 0 && !watched[0].revents &&
           !watched[1].revents)
        for (size_t i = 0; i < count; i++)
            if (watched[2 + i].revents)
                let_in(netns_helper, watched[2 + i].fd, &netns_helper->published->at[i]);
}

static void close_listeners(struct netns_helper *netns_helper)
{
    while (netns_helper->kept_count > KEPT_LISTENERS)
        fd_close(&netns_helper->kept[--netns_helper->kept_count]);
}

int netns_helper_start(int network_namespace, int gateway, int port_forward,
                       const publications *published, const struct caller *caller,
                       struct helper *out)
{
    SCOPED(close_listeners)
    struct netns_helper netns_helper = {
        published, {network_namespace, gateway, port_forward}, KEPT_LISTENERS, -1};
    SCOPED_PARCEL answer = {0};

    VEC_EACH (publication, published)
        TRY(netns_helper.kept[netns_helper.kept_count++] = listen_on_host(publication));
    pid_t pid = helper_fork(netns_helper.kept, netns_helper.kept_count, out);
    TRY(pid);
    if (pid == 0) {
        int result = set_up(&netns_helper, caller);
        int answered = parcel_answer(STDIN_FILENO, result, NULL, NULL, 0);

        if (answered < 0 && answered != -EPIPE)
            say("the namespace helper: %s", error_message());
        if (answered == 0 && result == 0 && published->count > 0)
            serve(&netns_helper);
        _exit(0);
    }
    int result = parcel_await(out->socket, &answer);
    return result < 0 ? fail_within(result, "cannot give the sandbox a network") : 0;
}
