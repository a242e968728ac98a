#include "daemon/http/replicas.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "daemon/http/agent.h"
#include "daemon/http/relay.h"

#define REPLICAS_MAX 256
#define DIAL_MILLISECONDS 3000
#define ANSWER_MILLISECONDS 150000 /* more than making a sandbox may usually take */
#define ANSWER_BYTES_MAX (32 << 20)

int replicas_parse(struct arena *arena, const char *list, const char *own,
                   struct http_config *config)
{
    char *cursor = list ? arena_strdup(arena, list) : NULL;

    config->replica = HERE;
    if (!list)
        return 0;
    NEED(cursor);
    for (const char *each; (each = strsep(&cursor, ","));) {
        const char *port = strrchr(each, ':'), *rest = text_after(each, own);

        if (!port || port == each || !port[1] || port[1 + strspn(port + 1, DIGITS)])
            return fail(EINVAL, "--replicas: '%s' is not HOST:PORT", each);
        if (config->replicas.count == REPLICAS_MAX)
            return fail(E2BIG, "--replicas may have %d", REPLICAS_MAX);
        if (rest && strchr(".:", *rest) && config->replica != HERE)
            return fail(EINVAL, "--replica: more than one of --replicas is %s", own);
        if (rest && strchr(".:", *rest))
            config->replica = (int)config->replicas.count;
        TRY(VEC_PUSH(arena, &config->replicas, each));
    }
    return config->replica == HERE ? fail(EINVAL, "--replica: %s is not among --replicas", own) : 0;
}

static int dial_address(const struct addrinfo *address)
{
    SCOPED_FD fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error = ETIMEDOUT;

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        error = errno;
    else if (poll(&(struct pollfd){fd, POLLOUT, 0}, 1, DIAL_MILLISECONDS) > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    return error ? fail(error, "%s", strerror(error)) : fd_take(&fd);
}

int replica_dial(const struct http_config *config, uint64_t number)
{
    struct addrinfo *found;
    char host[NI_MAXHOST];
    int fd = -1;

    if (number >= config->replicas.count)
        return fail(EINVAL, "there is no such replica");
    const char *text = config->replicas.at[number], *port = strrchr(text, ':');
    bool is_bracketed = *text == '[';
    snprintf(host, sizeof(host), "%.*s", (int)(port - text) - 2 * is_bracketed,
             text + is_bracketed);
    int error = getaddrinfo(host, port + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return fail(ENOENT, "%s", gai_strerror(error));
    for (const struct addrinfo *each = found; each && fd < 0; each = each->ai_next)
        fd = dial_address(each);
    freeaddrinfo(found);
    return fd;
}

int replica_of(const struct visit *visit, const char *ending, int *out)
{
    const struct http_config *config = visit->config;
    const char *digits = text_after(ending, "r") ?: "";
    unsigned long number = strtoul(digits, NULL, 10);

    *out = HERE;
    if (!*ending && config->replica == HERE)
        return 0;
    if (!*digits || digits[strspn(digits, DIGITS)] || number >= config->replicas.count)
        return fail(ENOENT, "the id names no replica of this service");
    if ((int)number == config->replica)
        return 0;
    *out = (int)number;
    return replicas_others(visit) ? 0 : fail(ENOENT, "the replicas disagree about their numbers");
}

const char *replica_ending(const struct visit *visit)
{
    return visit->config->replica == HERE
               ? ""
               : arena_printf(visit->arena, "r%d", visit->config->replica);
}

int replicas_others(const struct visit *visit)
{
    return visit->config->replica == HERE || http_field(&visit->request, FIELD_FORWARDED)
               ? 0
               : (int)visit->config->replicas.count - 1;
}

int replica_after(const struct visit *visit, int index)
{
    return (visit->config->replica + 1 + index) % (int)visit->config->replicas.count;
}

static int reach(struct visit *visit, int replica, struct duplex *out)
{
    const struct http_config *config = visit->config;
    SCOPED_MESSAGE answer = {0};

    if (link_ask(config->dialer, json_pack("{si}", "replica", replica), &answer) < 0)
        return fail_within(-NOT_RUNNING, "cannot reach replica %d", replica);
    out->fd = fd_take(&answer.fds[0]);
    TRY(duplex_open(out));
    if (!config->tls)
        return 0;
    NEED((out->tls = SSL_new(config->tls_to_replicas)) && SSL_set_fd(out->tls, out->fd));
    SSL_set_connect_state(out->tls);
    while (!SSL_is_init_finished(out->tls) && !out->ended)
        TRY(visit_wait(visit, out, config->patience));
    return out->ended ? fail(NOT_RUNNING, "replica %d has not this one's TLS key", replica) : 0;
}

int replica_relay(struct visit *visit, int replica)
{
    SCOPED(duplex_close) struct duplex server = DUPLEX_NONE;

    return reach(visit, replica, &server) ?: relay(visit, &server);
}

static int read_whole(struct visit *visit, struct duplex *server, struct http_message *response,
                      struct evbuffer *whole)
{
    while (!response->is_complete) {
        TRY(relay_read_response(server, response));
        bool moved = evbuffer_get_length(response->body) > 0 || response->is_complete;
        NEED(evbuffer_add_buffer(whole, response->body) == 0);
        if (evbuffer_get_length(whole) > ANSWER_BYTES_MAX)
            return fail(EMSGSIZE, "its answer is too large");
        if (!moved)
            TRY(visit_wait(visit, server, ANSWER_MILLISECONDS));
    }
    return 0;
}

int replica_ask(struct visit *visit, int replica, struct replica_answer *out)
{
    SCOPED(duplex_close) struct duplex server = DUPLEX_NONE;
    SCOPED(http_message_close) struct http_message response = {0};
    SCOPED_BUFFER whole = evbuffer_new();
    SCOPED_FREE char *body =
        text_is(visit->method, "GET") ? strdup("") : json_dumps(visit->body, JSON_COMPACT);

    NEED(whole && body);
    TRY(reach(visit, replica, &server));
    TRY(relay_write_head(visit, &server, (int64_t)strlen(body)));
    NEED(evbuffer_add(server.out, body, strlen(body)) == 0);
    TRY(http_message_begin(&response, HTTP_RESPONSE));
    if (read_whole(visit, &server, &response, whole) < 0)
        return fail_within(-EIO, "replica %d", replica);
    struct blob text = contents_of(whole);
    NEED(text.data);
    *out = (struct replica_answer){response.parser.status_code,
                                   json_loadb(text.data, text.size, 0, NULL),
                                   http_field(&response, "x-next-token")};
    return out->json ? 0 : fail(EIO, "replica %d did not answer in JSON", replica);
}
