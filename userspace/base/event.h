/* What every boundary reports, in one form. docs/events.md describes the fields. */
#pragma once

#include <jansson.h>
#include <sys/types.h>
#include <time.h>

#include "base/macros.h"

enum event_kind {
    EVENT_FILE,
    EVENT_EXEC,
    EVENT_DNS,
    EVENT_CONNECT,
    EVENT_HTTP,
    EVENT_SECRET,
    EVENT_SYSCALL,
    EVENT_LIFECYCLE,
    EVENT_APPROVAL, /* a question to the user, or its end; what it was about has its own event */
};

enum verdict {
    VERDICT_ALLOW,
    VERDICT_DENY,
    VERDICT_WOULD_DENY, /* the rules refuse it, and audit mode let it through */
    VERDICT_ASK,        /* only for EVENT_APPROVAL */
};

/* The strings are borrowed for the length of the call that delivers the event. */
struct audit_event {
    struct timespec time; /* zero means now */
    enum event_kind kind;
    enum verdict verdict;
    const char *operation; /* what was tried: "read", "rename", "connect" */
    const char *target;
    const char *rule;    /* "file:line", the flag as typed, or a default's name */
    const char *remedy;  /* the smallest change that would allow it, or null */
    const char *error;   /* why the gateway refused it, or why it failed; or null */
    pid_t pid;           /* 0 where unknown */
    const char *program; /* null where unknown */
    uint64_t cgroup;     /* the id of that process's, or 0; it tells a pod's containers apart */
};

struct event_sink {
    void (*deliver)(void *context, const struct audit_event *event);
    void *context;
};

static inline void event_emit(const struct event_sink *sink, const struct audit_event *event)
{
    if (sink && sink->deliver)
        sink->deliver(sink->context, event);
}

static inline bool event_is_denial(const struct audit_event *event)
{
    return event->verdict != VERDICT_ALLOW && event->kind != EVENT_APPROVAL;
}

const char *event_kind_name(enum event_kind kind);
const char *verdict_name(enum verdict verdict);

/* Null when out of memory. */
json_t *event_to_json(const struct audit_event *event, const char *sandbox);

/* A caller's request with its result, in the same form and of the kind EVENT_REQUEST_KIND. */
#define EVENT_REQUEST_KIND "request"
json_t *request_to_json(const char *sandbox, const char *operation, const char *target, int result);

/* Any bytes as an escaped JSON string; null for null. */
json_t *json_text(const char *text);

/* The text as it is if it is UTF-8, and otherwise escaped. */
json_t *json_utf8(const char *text);

/* RFC 3339 in UTC, to the microsecond. */
json_t *json_time(struct timespec time);
