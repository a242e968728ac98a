#include "gateway/resolver.h"

/* What replaces ares_query() in later versions is not in Debian 12's. */
#define CARES_NO_DEPRECATED

#include <ares.h>
#include <arpa/nameser.h>
#include <sys/param.h>

#include "base/text.h"
#include "netrules/endpoint.h"

#define CACHE_SECONDS_MIN 2
#define CACHE_SECONDS_MAX 60
#define SOCKETS_MAX 32

struct dns_resolver {
    struct event_base *loop;
    ares_channel channel;
    loop_event *timer;
    loop_event *sockets[SOCKETS_MAX];
    size_t pending_records; /* with those that nobody waits for any more */
};

static time_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec;
}

static void set_timer(struct dns_resolver *resolver)
{
    struct timeval wait;

    if (ares_timeout(resolver->channel, NULL, &wait))
        evtimer_add(resolver->timer, &wait);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct dns_resolver *resolver = context;

    ares_process_fd(resolver->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer(resolver);
}

/* A socket that cannot be watched only makes its query time out. */
static void watch_socket(void *context, ares_socket_t fd, int reads, int writes)
{
    struct dns_resolver *resolver = context;
    loop_event **vacant = NULL;

    ARRAY_EACH (slot, resolver->sockets) {
        if (*slot && event_get_fd(*slot) == fd)
            event_free(TAKE(*slot));
        vacant = *slot ? vacant : slot;
    }
    if (!vacant || (!reads && !writes))
        return;
    short what = EV_PERSIST | (reads ? EV_READ : 0) | (writes ? EV_WRITE : 0);
    *vacant = event_new(resolver->loop, fd, what, on_ready, resolver);
    if (*vacant)
        event_add(*vacant, NULL);
}

int resolver_open(struct gateway *gateway)
{
    struct dns_resolver *resolver = arena_alloc(&gateway->arena, 1, sizeof(*resolver));

    NEED(resolver);
    resolver->loop = gateway->loop;
    NEED(resolver->timer = evtimer_new(gateway->loop, on_ready, resolver));
    /* c-ares is given no search domains, so the name that is asked for is the name that was judged.
     */
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                   .timeout = 2000,
                                   .tries = 2,
                                   .lookups = (char[]){"fb"},
                                   .sock_state_cb = watch_socket,
                                   .sock_state_cb_data = resolver};
    int status =
        ares_init_options(&resolver->channel, &options,
                          ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
                              ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS)
        return fail(EIO, "cannot set up the resolver: %s", ares_strerror(status));
    gateway->resolver = resolver;
    return 0;
}

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *info)
{
    struct answer *answer = context;
    size_t per_family[2] = {0};
    int seconds = info ? CACHE_SECONDS_MAX : 0;

    (void)timeouts;
    answer->count = 0;
    for (struct ares_addrinfo_node *node = info ? info->nodes : NULL; node; node = node->ai_next) {
        union endpoint endpoint = {0};

        if (per_family[node->ai_family == AF_INET]++ >= NAME_ADDRESSES_MAX / 2)
            continue;
        memcpy(&endpoint, node->ai_addr, MIN(node->ai_addrlen, sizeof(endpoint)));
        answer->addresses[answer->count++] = endpoint_destination(&endpoint, 0).address;
        seconds = MIN(seconds, node->ai_ttl);
    }
    if (info)
        ares_freeaddrinfo(info);
    answer->error = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    answer->missing = status == ARES_SUCCESS || status == ARES_ENODATA || status == ARES_ENOTFOUND;
    answer->timed_out = status == ARES_ETIMEOUT;
    answer->expires = now() + MAX(seconds, CACHE_SECONDS_MIN);
    answer->pending = false;
    while (!LIST_EMPTY(&answer->waiters)) {
        wake(LIST_FIRST(&answer->waiters)->wakeup);
        resolver_cancel(LIST_FIRST(&answer->waiters));
    }
}

int resolver_fix(struct gateway *gateway, struct name *name, const union bly_address *addresses,
                 size_t count)
{
    NEED(name->answer = arena_alloc(&gateway->arena, 1, sizeof(*name->answer)));
    memcpy(name->answer->addresses, addresses, count * sizeof(*addresses));
    name->answer->count = count;
    name->answer->fixed = true;
    return 0;
}

int resolver_ask(struct gateway *gateway, struct name *name, struct waiter *waiter,
                 loop_event *wakeup)
{
    const union bly_address loopback[] = {address_loopback(true), address_loopback(false)};

    if (!name->answer && text_is(name->text, HOST_LOOPBACK_NAME))
        TRY(resolver_fix(gateway, name, loopback, COUNT(loopback)));
    if (!name->answer)
        NEED(name->answer = arena_alloc(&gateway->arena, 1, sizeof(*name->answer)));
    struct answer *answer = name->answer;

    if (!answer->fixed && !answer->pending && answer->expires <= now()) {
        /* Sorting would connect a socket to each address before it has been judged. */
        struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC};

        answer->pending = true;
        ares_getaddrinfo(gateway->resolver->channel, name->text, NULL, &hints, on_answer, answer);
        set_timer(gateway->resolver);
    }
    if (!answer->pending) {
        wake(wakeup);
        return 0;
    }
    waiter->wakeup = wakeup;
    LIST_INSERT_HEAD(&answer->waiters, waiter, link);
    return 0;
}

void records_release(struct records *records)
{
    if (!records)
        return;
    records->wakeup = NULL;
    /* c-ares cannot cancel one query, so on_records() frees this. */
    if (records->pending)
        return;
    free((void *)records->response.data);
    free(records);
}

static void on_records(void *context, int status, int timeouts, unsigned char *response, int size)
{
    struct records *records = context;
    char *copy = status == ARES_SUCCESS ? malloc(size) : NULL;

    (void)timeouts;
    if (copy)
        records->response = (struct blob){memcpy(copy, response, size), size};
    if (!copy && status != ARES_ENODATA)
        records->code = status == ARES_ENOTFOUND ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE;
    records->pending = false;
    records->resolver->pending_records--;
    if (records->wakeup)
        wake(records->wakeup);
    else
        records_release(records);
}

struct records *records_ask(struct gateway *gateway, const char *name, uint16_t type,
                            loop_event *wakeup)
{
    struct dns_resolver *resolver = gateway->resolver;
    struct records *records =
        resolver->pending_records < GATEWAY_CLIENTS_MAX ? malloc(sizeof(*records)) : NULL;

    if (!records)
        return NULL;
    *records = (struct records){.resolver = resolver, .wakeup = wakeup, .pending = true};
    resolver->pending_records++;
    ares_query(resolver->channel, name, ns_c_in, type, on_records, records);
    set_timer(resolver);
    return records;
}

void resolver_cancel(struct waiter *waiter)
{
    if (TAKE(waiter->wakeup))
        LIST_REMOVE(waiter, link);
}
