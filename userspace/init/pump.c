#include "init/pump.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

#define BUFFER_SIZE 16384

/* One direction. It has descriptors of its own, which are -1 once it has ended. */
struct pump {
    int from, to;
    char *rest; /* what was read and could not be written yet */
    size_t rest_at, rest_size;
    uint32_t process; /* whose terminal it serves, or 0 */
    bool is_screen, draining;
    uint16_t port; /* while `to` is being connected to it */
    bool over_ipv6;
};

static struct pump *pumps;
static size_t count, capacity;
static struct rlimit usual_limit;

static int own_copy(int fd)
{
    return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void end(struct pump *pump)
{
    shutdown(pump->to, SHUT_WR);
    fd_close(&pump->from);
    fd_close(&pump->to);
    free(TAKE(pump->rest));
}

static int add(struct pump pump)
{
    if (capacity == 0 && getrlimit(RLIMIT_NOFILE, &usual_limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){usual_limit.rlim_max, usual_limit.rlim_max});
    if (count == capacity) {
        struct pump *more = realloc(pumps, (2 * capacity + 8) * sizeof(*pumps));

        NEED(more);
        pumps = more;
        capacity = 2 * capacity + 8;
    }
    pump.from = own_copy(pump.from);
    pump.to = pump.port ? -1 : own_copy(pump.to);
    if (pump.from < 0 || (pump.to < 0 && !pump.port)) {
        int result = fail_errno("cannot copy a stream");

        end(&pump);
        return result;
    }
    pumps[count++] = pump;
    return 0;
}

int pumps_add_terminal(uint32_t process, int master, int keys, int screen)
{
    TRY(add((struct pump){.from = keys, .to = master, .process = process}));
    return add((struct pump){.from = master, .to = screen, .process = process, .is_screen = true});
}

/* Returns the errno of connect(). */
static int dial(struct pump *pump)
{
    struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = htons(pump->port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6,
                               .sin6_port = htons(pump->port),
                               .sin6_addr = IN6ADDR_LOOPBACK_INIT};

    fd_close(&pump->to);
    pump->to =
        socket(pump->over_ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (pump->to < 0)
        return errno == EAFNOSUPPORT ? ECONNREFUSED : errno;
    setsockopt(pump->to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connect(pump->to, pump->over_ipv6 ? (void *)&six : (void *)&four,
                   pump->over_ipv6 ? sizeof(six) : sizeof(four)) < 0
               ? errno
               : 0;
}

/* A server may listen on either loopback address. */
static void on_dialled(size_t index, int error)
{
    struct pump *pump = &pumps[index];

    if (error == ECONNREFUSED && !pump->over_ipv6) {
        pump->over_ipv6 = true;
        error = dial(pump);
    }
    if (error == EINPROGRESS)
        return;
    pump->port = 0;
    if (!error)
        error = -add((struct pump){.from = pump->to, .to = pump->from});
    if (send(pumps[index].from, &(char){(char)error}, 1, MSG_NOSIGNAL) != 1 || error)
        end(&pumps[index]);
}

void pumps_add_connection(int stream, uint16_t port)
{
    if (port && add((struct pump){.from = stream, .port = port}) == 0)
        on_dialled(count - 1, dial(&pumps[count - 1]));
}

/* Returns false if it has to wait. */
static bool move(struct pump *pump)
{
    static char buffer[BUFFER_SIZE];
    const char *data = pump->rest ? pump->rest + pump->rest_at : buffer;
    ssize_t size = pump->rest ? (ssize_t)(pump->rest_size - pump->rest_at)
                              : read(pump->from, buffer, sizeof(buffer));

    if (size < 0 && errno == EAGAIN && !pump->draining)
        return false;
    ssize_t written = size > 0 ? write(pump->to, data, size) : -1;
    if (written < 0 && size > 0 && errno == EAGAIN)
        written = 0;
    if (written == size && size > 0) {
        free(TAKE(pump->rest));
        return true;
    }
    if (written >= 0 && pump->rest) {
        pump->rest_at += written;
    } else if (written >= 0 && (pump->rest = malloc(size))) {
        memcpy(pump->rest, buffer, size);
        pump->rest_at = written;
        pump->rest_size = size;
    } else {
        if (size > 0)
            shutdown(pump->from, SHUT_RD);
        end(pump);
    }
    return false;
}

static void serve(struct pump *pump)
{
    while (move(pump) && pump->draining)
        continue;
}

void pumps_drain(uint32_t process)
{
    for (struct pump *pump = pumps; pump < pumps + count; pump++) {
        if (pump->process != process || pump->from < 0)
            continue;
        pump->draining = true;
        (pump->is_screen ? serve : end)(pump);
    }
}

size_t pumps_count(void)
{
    for (size_t i = count; i-- > 0;)
        if (pumps[i].from < 0)
            pumps[i] = pumps[--count];
    return count;
}

void pumps_watch(struct pollfd *watched)
{
    for (const struct pump *pump = pumps; pump < pumps + count; pump++)
        *watched++ = pump->rest || pump->port ? (struct pollfd){pump->to, POLLOUT, 0}
                                              : (struct pollfd){pump->from, POLLIN, 0};
}

void pumps_serve(const struct pollfd *watched, size_t watched_count)
{
    for (size_t i = 0; i < watched_count; i++) {
        int error = 0;

        if (!watched[i].revents || pumps[i].from < 0)
            continue;
        if (!pumps[i].port)
            serve(&pumps[i]);
        else if (getsockopt(pumps[i].to, SOL_SOCKET, SO_ERROR, &error,
                            &(socklen_t){sizeof(error)}) < 0)
            on_dialled(i, errno);
        else
            on_dialled(i, error);
    }
}

void pumps_close(void)
{
    for (struct pump *pump = pumps; pump < pumps + count; pump++) {
        fd_close(&pump->from);
        fd_close(&pump->to);
    }
}

void pumps_restore_limit(void)
{
    if (usual_limit.rlim_max)
        setrlimit(RLIMIT_NOFILE, &usual_limit);
}
