#include "gateway/dial.h"

#include <netinet/tcp.h>
#include <openssl/err.h>

#include "base/fd.h"
#include "gateway/proxy.h"
#include "gateway/resolver.h"
#include "gateway/search.h"
#include "gateway/trust.h"
#include "netrules/address.h"
#include "netrules/endpoint.h"

/* How long an address has to itself before the next is tried beside it (RFC 8305). */
#define HEAD_START_MICROSECONDS 200000

struct dial_attempt {
    struct dial *dial;
    struct bly_destination to;
    int fd;
    loop_event *wakeup;
};

struct dial {
    struct gateway *gateway;
    struct route route;
    enum dial_security security;
    dial_done *done;
    void *owner;

    void (*step)(struct dial *dial); /* what `wakeup` runs */
    loop_event *wakeup, *deadline;
    struct waiter waiter;
    size_t searched; /* how many search domains have been tried */
    struct dial_attempt attempts[NAME_ADDRESSES_MAX];
    size_t count, started, running;
    int last_error;
    struct wire *wire;
};

static void end_attempt(struct dial_attempt *attempt)
{
    if (attempt->wakeup)
        event_free(TAKE(attempt->wakeup));
    fd_close(&attempt->fd);
}

static void end_attempts(struct dial *dial)
{
    for (size_t i = 0; i < dial->count; i++)
        end_attempt(&dial->attempts[i]);
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    end_attempts(dial);
    resolver_cancel(&dial->waiter);
    wire_reset(dial->wire);
    if (dial->wakeup)
        event_free(dial->wakeup);
    if (dial->deadline)
        event_free(dial->deadline);
    dial->gateway->dials--;
    free(dial);
}

static void refuse(struct dial *dial, const struct refusal *refusal)
{
    if (!refusal->unless_http)
        route_report(dial->gateway, &dial->route, refusal);
    dial->done(dial->owner, NULL, refusal);
    dial_cancel(dial);
}

static void give_up(struct dial *dial, const char *what, const char *cause)
{
    struct refusal refusal;

    refusal_fail(&refusal, 502, route_decide(dial->gateway, &dial->route).rule, "%s: %s", what,
                 cause);
    ERR_clear_error();
    refuse(dial, &refusal);
}

static void succeed(struct dial *dial)
{
    char target[TARGET_SIZE];

    route_format(&dial->route, target);
    report_allowed(dial->gateway, EVENT_CONNECT, "connect", target,
                   route_decide(dial->gateway, &dial->route).rule);
    dial->done(dial->owner, TAKE(dial->wire), NULL);
    dial_cancel(dial);
}

static void pump_handshake(void *owner)
{
    struct dial *dial = owner;

    if (wire_handshake(dial->wire))
        succeed(dial);
    else if (dial->wire->failed)
        give_up(dial, "TLS to the server failed", trust_failure(dial->wire->tls));
}

static void secure(struct dial *dial)
{
    struct wire *wire = dial->wire;

    if (dial->security == DIAL_PLAIN || dial->security == DIAL_HTTP) {
        succeed(dial);
        return;
    }
    /* Bytes that came before the handshake would pass for the verified server's. */
    if (buffer_is_empty(wire->in))
        wire->tls = trust_connect(dial->gateway->trust, wire->fd, dial->route.name->text,
                                  dial->security == DIAL_TLS_OR_H2);
    if (wire->tls)
        wire_hand_to(wire, pump_handshake, dial, GATEWAY_DIAL_SECONDS);
    else
        give_up(dial, "TLS to the server failed", "it cannot be started");
}

static void proxy_resolved(struct dial *dial);

/* Many proxies tunnel only to port 443, and expect plain HTTP as requests of their own. */
static void do_without_tunnel(struct dial *dial, int status)
{
    struct refusal refusal;

    dial->route.name->relayed_port = dial->route.to.port;
    if (dial->security == DIAL_HTTP) {
        wire_reset(TAKE(dial->wire));
        proxy_resolved(dial);
        return;
    }
    refusal_fail(&refusal, 502, route_decide(dial->gateway, &dial->route).rule,
                 "the host's proxy refused: status %d", status);
    refusal.unless_http = true;
    refuse(dial, &refusal);
}

static void pump_proxy(void *owner)
{
    struct dial *dial = owner;
    char cause[32];

    wire_fill(dial->wire);
    wire_flush(dial->wire);
    int status = proxy_read_reply(dial->wire->in);
    snprintf(cause, sizeof(cause), "status %d", status);
    if (status >= 200 && status < 300)
        secure(dial);
    else if (dial->security <= DIAL_HTTP && proxy_may_relay(status, dial->route.to.port))
        do_without_tunnel(dial, status);
    else if (status != 0 || dial->wire->ended || dial->wire->failed)
        give_up(dial, "the host's proxy refused", status > 0 ? cause : "no valid reply");
}

static void connected(struct dial_attempt *attempt)
{
    struct dial *dial = attempt->dial;
    struct route *route = &dial->route;
    int fd = fd_take(&attempt->fd);

    if (!route->proxied)
        route->to = attempt->to;
    end_attempts(dial);
    event_del(dial->wakeup);
    dial->wire = wire_new(dial->gateway, fd, route);
    if (!dial->wire)
        give_up(dial, "cannot connect", strerror(ENOMEM));
    else if (!route_review(dial->gateway, route)) /* an update may have come meanwhile */
        give_up(dial, "cannot connect", "the policy has changed");
    else if (!route->proxied || route->relayed)
        secure(dial);
    else if (proxy_write_request(dial->gateway->proxy, route->name->text, route->to.port,
                                 dial->wire->out) < 0)
        give_up(dial, "cannot ask the host's proxy", strerror(ENOMEM));
    else
        wire_hand_to(dial->wire, pump_proxy, dial, GATEWAY_DIAL_SECONDS);
}

static void try_next(struct dial *dial);

static void on_attempt(evutil_socket_t fd, short what, void *context)
{
    struct dial_attempt *attempt = context;
    struct dial *dial = attempt->dial;
    int error = EIO;

    (void)what;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error == 0) {
        connected(attempt);
        return;
    }
    dial->last_error = error;
    dial->running--;
    end_attempt(attempt);
    try_next(dial);
}

static bool start_attempt(struct dial *dial, struct dial_attempt *attempt)
{
    union endpoint endpoint = endpoint_of(&attempt->to.address, attempt->to.port);
    int type = attempt->to.protocol == BLY_UDP ? SOCK_DGRAM : SOCK_STREAM;

    attempt->fd = socket(endpoint.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (attempt->fd < 0)
        return false;
    if (type == SOCK_STREAM)
        setsockopt(attempt->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(attempt->fd, &endpoint.any, sizeof(endpoint)) < 0 && errno != EINPROGRESS)
        return false;
    attempt->wakeup = event_new(dial->gateway->loop, attempt->fd, EV_WRITE, on_attempt, attempt);
    return attempt->wakeup && event_add(attempt->wakeup, NULL) == 0;
}

static void try_next(struct dial *dial)
{
    while (dial->started < dial->count) {
        struct dial_attempt *attempt = &dial->attempts[dial->started++];

        if (start_attempt(dial, attempt)) {
            dial->running++;
            dial->step = try_next;
            evtimer_add(dial->wakeup, &(struct timeval){.tv_usec = HEAD_START_MICROSECONDS});
            return;
        }
        dial->last_error = errno;
        end_attempt(attempt);
    }
    if (dial->running == 0)
        give_up(dial, dial->route.proxied ? "cannot reach the host's proxy" : "cannot connect",
                strerror(dial->last_error));
}

/* Adds an address to try, such that the families take turns and IPv4 goes first. */
static void add_attempt(struct dial *dial, struct bly_destination to)
{
    size_t same = 0;

    for (size_t i = 0; i < dial->count; i++)
        same += bly_is_ipv4(&dial->attempts[i].to.address) == bly_is_ipv4(&to.address);
    size_t at = dial->count++;
    for (; at > same * 2 + !bly_is_ipv4(&to.address); at--)
        dial->attempts[at] = dial->attempts[at - 1];
    dial->attempts[at] = (struct dial_attempt){.dial = dial, .to = to, .fd = -1};
}

static void resolve(struct dial *dial, struct name *name, void (*next)(struct dial *dial))
{
    dial->step = next;
    if (resolver_ask(dial->gateway, name, &dial->waiter, dial->wakeup) < 0)
        give_up(dial, "cannot resolve the name", error_message());
}

static void proxy_resolved(struct dial *dial)
{
    const struct proxy *proxy = dial->gateway->proxy;
    const struct answer *answer = proxy->host.answer;

    dial->route.relayed =
        dial->security == DIAL_HTTP && dial->route.name->relayed_port == dial->route.to.port;
    dial->count = dial->started = dial->running = 0;
    dial->last_error = EHOSTUNREACH;
    for (size_t i = 0; i < answer->count; i++)
        if (!bly_is_metadata(&answer->addresses[i]))
            add_attempt(dial, (struct bly_destination){.address = answer->addresses[i],
                                                       .port = proxy->port,
                                                       .protocol = BLY_TCP});
    try_next(dial);
}

static void judge_addresses(struct dial *dial, const struct answer *answer)
{
    const struct name *name = dial->route.name;
    struct refusal refusal = {0};

    for (size_t i = 0; i < answer->count; i++) {
        struct bly_destination to = dial->route.to;
        char address[DESTINATION_TEXT_SIZE];

        to.address = answer->addresses[i];
        destination_format(&to, address);
        struct ruling ruling = route_decide_resolved(dial->gateway, name, &to, address);
        if (ruling.allowed) {
            add_attempt(dial, to);
            continue;
        }
        refusal_deny(&refusal, ruling, address, "the name resolves to %s", address);
    }
    /* A proxy may choose any of the addresses, so then all of them must pass. */
    if (refusal.denied && (dial->count == 0 || dial->route.proxied))
        refuse(dial, &refusal);
    else if (dial->route.proxied)
        resolve(dial, &dial->gateway->proxy->host, proxy_resolved);
    else if (dial->count == 0)
        give_up(dial, "cannot resolve the name", name->answer->error);
    else
        try_next(dial);
}

/* False if it is refused, which ends the dial. */
static bool admit_completed(struct dial *dial, const char *full)
{
    char target[TARGET_SIZE];
    struct refusal refusal;

    route_format(&dial->route, target);
    struct ruling ruling = route_decide_completed(dial->gateway, &dial->route, full, target);
    if (ruling.allowed)
        return true;
    refusal_deny(&refusal, ruling, NULL, "the host completes this name to one that is restricted");
    refuse(dial, &refusal);
    return false;
}

/* A denied name is never looked up, so it is reported only if no other was found. */
static void end_search(struct dial *dial)
{
    const struct name *name = dial->route.name;
    char full[HOST_NAME_SIZE];

    for (size_t i = 0; i < dial->searched; i++)
        if (search_complete(dial->gateway, name->text, i, full) &&
            search_is_blocked(dial->gateway, name->text, full) && !admit_completed(dial, full))
            return;
    give_up(dial, "cannot resolve the name", name->answer->error);
}

/* Tries the next search domain, unless the last one has led to an address. */
static void search(struct dial *dial)
{
    struct gateway *gateway = dial->gateway;
    struct route *route = &dial->route;
    char full[HOST_NAME_SIZE];

    if (route->completed && route->completed->answer->count > 0) {
        if (admit_completed(dial, route->completed->text))
            judge_addresses(dial, route->completed->answer);
        return;
    }
    route->completed = NULL;
    while (!route->completed && dial->searched < gateway->search.count)
        if (search_complete(gateway, route->name->text, dial->searched++, full) &&
            (gateway->audits || !egress_denies_name(&gateway->egress, full)))
            route->completed = names_get(gateway, full);
    if (route->completed)
        resolve(dial, route->completed, search);
    else
        end_search(dial);
}

/* A proxy is given the name as it is, and has search domains of its own. */
static void name_resolved(struct dial *dial)
{
    const struct name *name = dial->route.name;

    if (name->answer->count == 0 && !name->answer->timed_out && !dial->route.proxied &&
        search_applies(dial->gateway, name->text, dial->route.approval == APPROVAL_GIVEN))
        search(dial);
    else
        judge_addresses(dial, name->answer);
}

static void begin(struct dial *dial)
{
    struct route *route = &dial->route;
    struct ruling ruling = route_decide(dial->gateway, &dial->route);
    struct refusal refusal;

    /* Under a wildcard a name can carry data out, so it counts against the upload budget. */
    if (!gateway_spend(dial->gateway, route->name ? strlen(route->name->text) : 1)) {
        refusal_over_budget(&refusal, dial->gateway);
        refuse(dial, &refusal);
    } else if (!ruling.allowed) {
        refusal_deny(&refusal, ruling, NULL, "the policy does not allow this destination");
        refuse(dial, &refusal);
    } else if (route->name) {
        route->proxied = route->to.protocol == BLY_TCP &&
                         proxy_serves(dial->gateway->proxy, route->name->text, route->to.port);
        resolve(dial, route->name, name_resolved);
    } else {
        add_attempt(dial, route->to);
        try_next(dial);
    }
}

static void on_step(evutil_socket_t fd, short what, void *context)
{
    struct dial *dial = context;

    (void)fd, (void)what;
    dial->step(dial);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    give_up(context, "cannot connect", strerror(ETIMEDOUT));
}

struct dial *dial_start(struct gateway *gateway, const struct route *route,
                        enum dial_security security, dial_done *done, void *owner)
{
    struct dial *dial = malloc(sizeof(*dial));

    if (!dial)
        return NULL;
    *dial = (struct dial){
        .gateway = gateway,
        .route = *route,
        .security = security,
        .done = done,
        .owner = owner,
        .step = begin,
        .wakeup = evtimer_new(gateway->loop, on_step, dial),
        .deadline = evtimer_new(gateway->loop, on_deadline, dial),
    };
    gateway->dials++;
    if (!dial->wakeup || !dial->deadline ||
        evtimer_add(dial->deadline, &(struct timeval){.tv_sec = GATEWAY_DIAL_SECONDS}) < 0) {
        dial_cancel(dial);
        return NULL;
    }
    wake(dial->wakeup);
    return dial;
}
