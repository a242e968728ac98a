#include "telemetry/web.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "base/text.h"
#include "ipc/frontend.h"
#include "ipc/loop.h"
#include "ipc/protocol.h"
#include "telemetry/web_request.h"

#define VISITORS_MAX 256

struct web {
    struct event_base *loop;
    uint64_t patience;
    TAILQ_HEAD(, visitor) visitors;
    size_t count;
};

struct visitor {
    TAILQ_ENTRY(visitor) siblings;
    struct web *web;
    int fd, channel;
    struct scrape_request request;
    struct evbuffer *out;
    loop_event *io, *deadline;
};

static void dismiss(struct visitor *visitor)
{
    TAILQ_REMOVE(&visitor->web->visitors, visitor, siblings);
    visitor->web->count--;
    loop_event_free(&visitor->io);
    loop_event_free(&visitor->deadline);
    fd_close(&visitor->fd);
    fd_close(&visitor->channel);
    buffer_free(visitor->out);
    free(visitor);
}

static void await(struct visitor *visitor, int fd, short what, event_callback_fn callback)
{
    loop_event_free(&visitor->io);
    visitor->io = event_new(visitor->web->loop, fd, (short)(what | EV_PERSIST), callback, visitor);
    if (!visitor->io || event_add(visitor->io, NULL) < 0)
        dismiss(visitor);
}

/* Closing with input unread would reset the connection, and could lose the answer. */
CALLBACK(on_surplus)
{
    char buffer[WEB_REQUEST_MAX];
    ssize_t got = read(fd, buffer, sizeof(buffer));

    if (got == 0 || (got < 0 && errno != EAGAIN))
        dismiss(context);
}

CALLBACK(on_writable)
{
    struct visitor *visitor = context;

    if (evbuffer_write(visitor->out, fd) < 0 && errno != EAGAIN) {
        dismiss(visitor);
    } else if (evbuffer_get_length(visitor->out) == 0) {
        shutdown(fd, SHUT_WR);
        await(visitor, fd, EV_READ, on_surplus);
    }
}

static void respond(struct visitor *visitor, const char *status, const char *body)
{
    const char *end = text_ends_with(body, "\n") ? "" : "\n";
    bool head = visitor->request.whole && visitor->request.parser.method == HTTP_HEAD;

    visitor->out = evbuffer_new();
    if (!visitor->out ||
        evbuffer_add_printf(visitor->out,
                            "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                            "\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s%s",
                            status, strlen(body) + strlen(end), head ? "" : body,
                            head ? "" : end) < 0)
        dismiss(visitor);
    else
        await(visitor, visitor->fd, EV_WRITE, on_writable);
}

CALLBACK(on_answer)
{
    SCOPED_MESSAGE answer = {0};
    int result = message_receive(fd, MESSAGE_BYTES_MAX, &answer);

    if (result == -EAGAIN)
        return;
    if (result < 0 || message_failure(answer.json) < 0)
        respond(context, "503 Service Unavailable", error_message());
    else
        respond(context, "200 OK", json_member(answer.json, "text") ?: "ok");
}

static int ask_manager(struct visitor *visitor)
{
    int ends[2];

    TRY(message_pair(ends));
    SCOPED_FD theirs = ends[1];
    visitor->channel = ends[0];
    return message_send(STDIN_FILENO, json_pack("{ss}", "op", visitor->request.path + 1), &theirs,
                        1);
}

CALLBACK(on_readable)
{
    struct visitor *visitor = context;
    const struct scrape_request *request = &visitor->request;
    char buffer[WEB_REQUEST_MAX];
    ssize_t got = read(fd, buffer, sizeof(buffer));
    int result = got > 0 ? web_request_feed(&visitor->request, buffer, got) : 0;

    if (got == 0 || (got < 0 && errno != EAGAIN))
        dismiss(visitor);
    else if (result < 0)
        respond(visitor,
                result == -EMSGSIZE ? "431 Request Header Fields Too Large" : "400 Bad Request",
                error_message());
    else if (result == 0)
        return;
    else if (!text_has_word("/metrics /healthz /readyz", ' ', request->path))
        respond(visitor, "404 Not Found", "the paths are /metrics, /healthz and /readyz");
    else if (request->parser.method != HTTP_GET && request->parser.method != HTTP_HEAD)
        respond(visitor, "405 Method Not Allowed\r\nAllow: GET, HEAD", "use GET");
    else if (ask_manager(visitor) < 0)
        respond(visitor, "503 Service Unavailable", "the agent does not answer");
    else
        await(visitor, visitor->channel, EV_READ, on_answer);
}

CALLBACK(on_deadline)
{
    struct visitor *visitor = context;

    if (visitor->out) {
        dismiss(visitor);
        return;
    }
    timer_set(visitor->deadline, visitor->web->patience);
    if (visitor->request.whole)
        respond(visitor, "503 Service Unavailable", "the agent does not answer");
    else
        respond(visitor, "408 Request Timeout", "the request took too long");
}

CALLBACK(on_connection)
{
    struct web *web = context;
    SCOPED_FD accepted = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct visitor *visitor = accepted < 0 ? NULL : calloc(1, sizeof(*visitor));

    if (!visitor)
        return;
    /* Those who stall must not keep a scraper out. */
    if (web->count++ == VISITORS_MAX)
        dismiss(TAILQ_FIRST(&web->visitors));
    *visitor = (struct visitor){.web = web, .fd = fd_take(&accepted), .channel = -1};
    TAILQ_INSERT_TAIL(&web->visitors, visitor, siblings);
    web_request_init(&visitor->request);
    if (!(visitor->deadline = evtimer_new(web->loop, on_deadline, visitor))) {
        dismiss(visitor);
        return;
    }
    timer_set(visitor->deadline, web->patience);
    await(visitor, visitor->fd, EV_READ, on_readable);
}

CALLBACK(on_link_closed)
{
    event_base_loopbreak(context);
}

int web_main(void)
{
    struct web web = {.loop = event_base_new()};
    SCOPED_MESSAGE start = {0};
    loop_event *accepting, *closing;

    NEED(web.loop);
    int result = frontend_begin(FRONTEND_METRICS, &start);
    if (result < 0)
        return result == -EPIPE ? 0 : result;
    web.patience = json_count(start.json, "patience");
    TAILQ_INIT(&web.visitors);
    TRY(loop_watch(web.loop, start.fds[0], on_connection, &web, &accepting));
    TRY(loop_watch(web.loop, STDIN_FILENO, on_link_closed, web.loop, &closing));
    return event_base_dispatch(web.loop) < 0 ? fail_errno("the event loop failed") : 0;
}
