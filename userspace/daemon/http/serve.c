#include "daemon/http/serve.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/fd.h"
#include "daemon/http/agent.h"
#include "daemon/http/routes.h"

#define IDLE_MILLISECONDS 65000 /* above the minute for which proxies keep a connection */
#define LINGER_MILLISECONDS 5000

/* Returns whether the client has more to say, while the agent is still there. */
static bool await_request(struct visit *visit)
{
    struct pollfd watched[] = {
        {visit->client.fd, POLLIN, 0}, {.fd = visit->config->manager}, {.fd = visit->probation}};

    while (duplex_move(&visit->client) && !evbuffer_get_length(visit->client.in))
        continue;
    if (evbuffer_get_length(visit->client.in) || visit->client.ended)
        return evbuffer_get_length(visit->client.in);
    return poll(watched, COUNT(watched), IDLE_MILLISECONDS) > 0 && watched[0].revents;
}

/* The whole head has one deadline, so that sending it slowly gains nothing. */
static int read_head(struct visit *visit)
{
    uint64_t deadline = clock_milliseconds() + visit->config->patience;
    struct http_message *request = &visit->request;

    TRY(http_message_begin(request, HTTP_REQUEST));
    for (;;) {
        uint64_t now = clock_milliseconds();

        TRY(http_message_read(request, visit->client.in, visit->client.ended));
        if (request->has_head)
            break;
        if (now >= deadline)
            return fail(ETIME, "the request took too long to come");
        TRY(visit_wait(visit, NULL, deadline - now));
    }
    if (request->parser.http_major != 1 || !request->target)
        return fail(EBADMSG, "this port serves HTTP/1.1");
    /* One without a body is complete, however it is answered. */
    return request->length > 0 || request->parser.flags & F_CHUNKED
               ? 0
               : http_message_read(request, visit->client.in, false);
}

static void forget_request(struct visit *visit)
{
    json_decref(TAKE(visit->query));
    json_decref(TAKE(visit->body));
    http_message_close(&visit->request);
    visit->method = visit->path = visit->name = NULL;
    visit->errors = ERRORS_REST;
    visit->continued = visit->has_passed_body = visit->responding = visit->chunked = false;
}

/* Returns whether the connection goes on. */
static bool serve_request(struct visit *visit)
{
    int result = read_head(visit) ?: route_request(visit);

    if (result == -ECONNRESET && !visit->request.has_head)
        return false;
    if (result < 0 && !visit->client.broken)
        respond_failure(visit, result);
    if (visit->api.session) {
        client_cancel(&visit->api);
        client_exchange(&visit->api, false);
    }
    visit->closes |= !visit->request.is_complete;
    forget_request(visit);
    return !visit->client.broken && visit_flush(visit) == 0 && !visit->closes;
}

/* Closing with input unread would reset the connection, and could lose the response. */
static void linger(struct visit *visit)
{
    uint64_t deadline = clock_milliseconds() + LINGER_MILLISECONDS;

    duplex_shut(&visit->client);
    for (uint64_t now; !visit->client.ended && (now = clock_milliseconds()) < deadline;) {
        buffer_clear(visit->client.in);
        if (visit_wait(visit, NULL, deadline - now) < 0)
            return;
    }
}

void serve_connection(const struct http_config *config, int socket, int probation)
{
    struct visit visit = {.config = config,
                          .client.fd = socket,
                          .probation = probation,
                          .api.fd = -1,
                          .arena = &visit.request.arena};
    bool goes_on = duplex_open(&visit.client) == 0;

    if (goes_on && config->tls &&
        (goes_on =
             (visit.client.tls = SSL_new(config->tls)) && SSL_set_fd(visit.client.tls, socket)))
        SSL_set_accept_state(visit.client.tls);
    while (goes_on && serve_request(&visit))
        goes_on = await_request(&visit);
    agent_log_out(&visit);
    /* One that is broken off gets no sign of a proper end. */
    if (visit.closes && !visit.client.broken)
        linger(&visit);
    forget_request(&visit);
    duplex_close(&visit.client);
    fd_close(&visit.probation);
}
