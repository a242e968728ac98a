#include "init/port_forward.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "init/channel.h"

static int connect_to(const void *address, socklen_t size)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd < 0 || connect(fd, address, size) < 0 ? -1 : fd;
}

static int connect_inside(uint16_t port)
{
    struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 six = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = connect_to(&four, sizeof(four));

    return fd < 0 && errno == ECONNREFUSED ? connect_to(&six, sizeof(six)) : fd;
}

static void copy(int from, int to)
{
    char buffer[32768];

    for (ssize_t size; (size = read(from, buffer, sizeof(buffer))) > 0;) {
        for (ssize_t done = 0, sent; done < size; done += sent) {
            if ((sent = send(to, buffer + done, size - done, MSG_NOSIGNAL)) < 0) {
                shutdown(from, SHUT_RDWR);
                return;
            }
        }
    }
    shutdown(to, SHUT_WR);
}

/* One process for each direction. */
static void join(int outer, uint16_t port)
{
    int inner = connect_inside(port);
    pid_t other = inner < 0 ? -1 : fork();
    unsigned char error = other < 0 ? errno : 0;

    if (other == 0)
        copy(outer, inner);
    else if (send(outer, &error, 1, MSG_NOSIGNAL) == 1 && !error)
        copy(inner, outer);
}

bool port_forward_serve(int port_forward)
{
    struct message message;

    if (channel_receive(port_forward, &message) < 0)
        return false;
    if (message.type == MESSAGE_CONNECT && message.fd_count == 1 && fork() == 0) {
        close(CHANNEL_FD);
        close(port_forward);
        join(message.fds[0], message.value);
        _exit(0);
    }
    message_release(&message);
    return true;
}
