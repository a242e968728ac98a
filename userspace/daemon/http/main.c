/*
 * bailey-http: the listener. It reads nothing of a client's. Each connection gets a process that
 * can open nothing and connect to nothing, and asks the listener to dial a replica by its number.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/text.h"
#include "daemon/http/replicas.h"
#include "daemon/http/serve.h"
#include "daemon/http/tls.h"
#include "ipc/frontend.h"
#include "ipc/helper.h"
#include "ipc/protocol.h"

#define PROCESSES_MAX 2048
#define PROBATIONS_MAX 512
#define PAUSE_MILLISECONDS 100
#define DIAL_BYTES_MAX 256

struct http_listener {
    struct http_config config;
    int socket, dials;
    size_t processes;

    /* A pipe to each connection that has proved nothing yet, oldest first. */
    struct pollfd probations[PROBATIONS_MAX];
    size_t probation_count;
};

static void end_probation(struct http_listener *listener, size_t index)
{
    struct pollfd *at = &listener->probations[index];

    close(at->fd);
    memmove(at, at + 1, (--listener->probation_count - index) * sizeof(*at));
}

/* Those who stall must not keep a caller out, so the oldest of them gives way. */
static void make_room(struct http_listener *listener)
{
    poll(listener->probations, listener->probation_count, 0);
    for (size_t index = listener->probation_count; index-- > 0;)
        if (listener->probations[index].revents)
            end_probation(listener, index);
    if (listener->probation_count == PROBATIONS_MAX ||
        (listener->probation_count && listener->processes >= PROCESSES_MAX))
        end_probation(listener, 0);
}

/* The child keeps its standard streams and `kept`. */
static pid_t start_process(struct http_listener *listener, const int *kept, size_t count)
{
    pid_t pid = listener->processes < PROCESSES_MAX ? fork() : -1;

    listener->processes += pid > 0;
    if (pid == 0 && helper_close_others(kept, count) < 0)
        _exit(EXIT_REFUSED);
    return pid;
}

static void take_connection(struct http_listener *listener)
{
    SCOPED_FD socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    int ends[2];

    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED)
        poll(NULL, 0, PAUSE_MILLISECONDS);
    if (socket < 0)
        return;
    make_room(listener);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    if (start_process(listener, (int[]){socket, ends[0], listener->config.dialer}, 3) == 0) {
        /* These only save time, and find a client that has vanished. */
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        if (frontend_confine(FRONTEND_HTTP_CLIENT) < 0)
            say("%s", error_message());
        else
            serve_connection(&listener->config, socket, ends[0]);
        _exit(0);
    }
    close(ends[0]);
    listener->probations[listener->probation_count++] = (struct pollfd){.fd = ends[1]};
}

/* A look-up can take long, so it has a process of its own. */
static void take_dial(struct http_listener *listener)
{
    SCOPED_MESSAGE request = {0};

    if (message_receive(listener->dials, DIAL_BYTES_MAX, &request) < 0 || request.fd_count != 1 ||
        start_process(listener, request.fds, 1) != 0)
        return;
    int socket = replica_dial(&listener->config, json_count(request.json, "replica"));
    _exit(message_answer(request.fds[0], socket, NULL, &socket, 1) < 0);
}

static int listen_until_stopped(struct http_listener *listener)
{
    struct pollfd watched[] = {
        {listener->socket, POLLIN, 0}, {listener->dials, POLLIN, 0}, {.fd = STDIN_FILENO}};

    while (!watched[2].revents) {
        if (poll(watched, COUNT(watched), listener->processes ? PAUSE_MILLISECONDS : -1) < 0)
            return fail_errno("cannot wait for clients");
        while (waitpid(-1, NULL, WNOHANG) > 0)
            listener->processes--;
        if (watched[0].revents && !watched[2].revents)
            take_connection(listener);
        if (watched[1].revents)
            take_dial(listener);
    }
    return 0;
}

static int prepare(struct http_listener *listener)
{
    static struct arena arena;
    struct http_config *config = &listener->config;
    SCOPED_MESSAGE start = {0};
    int ends[2];

    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_NAME, FRONTEND_HTTP) < 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR)
        return fail_errno("cannot protect the process");
    if (isatty(STDIN_FILENO) || message_await(STDIN_FILENO, -1, &start) < 0 || !start.fd_count)
        return fail(EINVAL, "baileyd starts this program itself; see baileyd --help");
    /* It reads a file, which a connection's process could not. */
    tzset();
    TRY(message_pair(ends));
    listener->socket = fd_take(&start.fds[0]);
    listener->dials = ends[0];
    *config = (struct http_config){.patience = json_count(start.json, "patience"),
                                   .lifetime = json_count(start.json, "lifetime"),
                                   .cpus = sysconf(_SC_NPROCESSORS_ONLN),
                                   .manager = STDIN_FILENO,
                                   .dialer = ends[1]};
    TRY(replicas_parse(&arena, json_member(start.json, "replicas"),
                       json_member(start.json, "replica"), config));
    return start.fd_count == 3 ? tls_configure(start.fds[1], start.fds[2], config) : 0;
}

int main(void)
{
    static struct http_listener listener;
    int result = prepare(&listener);
    SCOPED_FREE char *why = strdup(error_message());

    if (message_answer(STDIN_FILENO, result, NULL, NULL, 0) < 0)
        say("%s", why ?: "out of memory");
    else if (result == 0 && (result = listen_until_stopped(&listener)) < 0)
        say("%s", error_message());
    return result < 0 ? EXIT_REFUSED : 0;
}
