#include "gateway/report.h"

#include <stdarg.h>

#include "base/event_bytes.h"
#include "base/fd.h"

#define BACKLOG_MAX (1 << 20)
#define BATCH_SIZE 32768
#define BATCH_MICROSECONDS 10000

struct reporter {
    int fd;
    struct evbuffer *backlog;
    loop_event *timer;
    uint32_t lost;
    size_t unflushed;
};

void refusal_deny(struct refusal *refusal, struct ruling ruling, const char *wanted,
                  const char *format, ...)
{
    va_list arguments;

    *refusal = (struct refusal){.status = 403, .denied = true};
    va_start(arguments, format);
    vsnprintf(refusal->error, sizeof(refusal->error), format, arguments);
    va_end(arguments);
    snprintf(refusal->rule, sizeof(refusal->rule), "%s", ruling.rule);
    if (ruling.remedy)
        snprintf(refusal->remedy, sizeof(refusal->remedy), "%s", ruling.remedy);
    else if (wanted)
        remedy_allow(wanted, refusal->remedy);
}

void refusal_fail(struct refusal *refusal, int status, const char *rule, const char *format, ...)
{
    va_list arguments;

    *refusal = (struct refusal){.status = status};
    va_start(arguments, format);
    vsnprintf(refusal->error, sizeof(refusal->error), format, arguments);
    va_end(arguments);
    snprintf(refusal->rule, sizeof(refusal->rule), "%s", rule);
}

void refusal_over_budget(struct refusal *refusal, const struct gateway *gateway)
{
    struct ruling ruling = {.rule = gateway->upload_rule, .remedy = "raise limits.upload"};

    refusal_deny(refusal, ruling, NULL, "the sandbox has used up its upload budget");
}

void refusal_over_limit(struct refusal *refusal, const char *what, int limit)
{
    struct ruling ruling = {.rule = "gateway-limit", .remedy = "use fewer"};

    refusal_deny(refusal, ruling, NULL, "the gateway's limit of %d %s is reached", limit, what);
    refusal->status = 503;
}

static void schedule(struct reporter *reporter)
{
    if (evbuffer_get_length(reporter->backlog) > 0 && !evtimer_pending(reporter->timer, NULL))
        evtimer_add(reporter->timer, &(struct timeval){.tv_usec = BATCH_MICROSECONDS});
}

static void flush(evutil_socket_t fd, short what, void *context)
{
    struct reporter *reporter = context;

    (void)fd, (void)what;
    reporter->unflushed = 0;
    evbuffer_write(reporter->backlog, reporter->fd);
    schedule(reporter);
}

int report_open(struct gateway *gateway, int fd)
{
    struct reporter *reporter = arena_alloc(&gateway->arena, 1, sizeof(*reporter));

    NEED(reporter);
    reporter->fd = fd;
    NEED(reporter->backlog = evbuffer_new());
    NEED(reporter->timer = evtimer_new(gateway->loop, flush, reporter));
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("cannot set up the event pipe");
    gateway->reporter = reporter;
    return 0;
}

static void enqueue(struct reporter *reporter, struct audit_event *event)
{
    char record[EVENT_BYTES_MAX];

    clock_gettime(CLOCK_REALTIME, &event->time);
    size_t size = event_encode(event, reporter->lost, record);
    /* Questions are few, and one that was lost could not be answered. */
    if ((evbuffer_get_length(reporter->backlog) > BACKLOG_MAX && event->kind != EVENT_APPROVAL) ||
        evbuffer_add(reporter->backlog, record, size) < 0) {
        reporter->lost++;
        return;
    }
    reporter->lost = 0;
    reporter->unflushed += size;
    if (reporter->unflushed >= BATCH_SIZE)
        flush(-1, 0, reporter);
    schedule(reporter);
}

static void drain(struct reporter *reporter)
{
    while (evbuffer_get_length(reporter->backlog) > 0 &&
           evbuffer_write(reporter->backlog, reporter->fd) > 0)
        continue;
}

void report_flush(struct gateway *gateway)
{
    drain(gateway->reporter);
}

void report_close(struct gateway *gateway)
{
    struct reporter *reporter = gateway->reporter;

    fcntl(reporter->fd, F_SETFL, 0);
    drain(reporter);
    /* The count of lost events travels with the next one, so one must be sent. */
    if (reporter->lost > 0)
        report_allowed(gateway, EVENT_LIFECYCLE, "stop", "gateway", "none");
    drain(reporter);
    fd_close(&reporter->fd);
}

void report_event(struct gateway *gateway, struct audit_event *event)
{
    enqueue(gateway->reporter, event);
}

void report_allowed(struct gateway *gateway, enum event_kind kind, const char *operation,
                    const char *target, const char *rule)
{
    enqueue(gateway->reporter,
            &(struct audit_event){
                .kind = kind, .operation = operation, .target = target, .rule = rule});
}

void report_excused(struct gateway *gateway, enum event_kind kind, const char *operation,
                    const char *target, struct ruling ruling)
{
    char remedy[REMEDY_SIZE];

    if (!ruling.remedy)
        remedy_allow(target, remedy);
    enqueue(gateway->reporter,
            &(struct audit_event){.kind = kind,
                                  .verdict = VERDICT_WOULD_DENY,
                                  .operation = operation,
                                  .target = target,
                                  .rule = ruling.rule,
                                  .remedy = ruling.remedy ? ruling.remedy : remedy});
}

void report_refusal(struct gateway *gateway, enum event_kind kind, const char *operation,
                    const char *target, const struct refusal *refusal)
{
    enqueue(gateway->reporter,
            &(struct audit_event){.kind = kind,
                                  .verdict = refusal->denied ? VERDICT_DENY : VERDICT_ALLOW,
                                  .operation = operation,
                                  .target = *target ? target : "?",
                                  .rule = refusal->rule,
                                  .remedy = refusal->remedy,
                                  .error = refusal->error});
}
