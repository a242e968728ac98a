#include "base/event.h"

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"

const char *event_kind_name(enum event_kind kind)
{
    static const char *const names[] = {
        [EVENT_FILE] = "file",       [EVENT_EXEC] = "exec",           [EVENT_DNS] = "dns",
        [EVENT_CONNECT] = "connect", [EVENT_HTTP] = "http",           [EVENT_SECRET] = "secret",
        [EVENT_SYSCALL] = "syscall", [EVENT_LIFECYCLE] = "lifecycle", [EVENT_APPROVAL] = "approval",
    };

    return names[kind];
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {[VERDICT_ALLOW] = "allow",
                                        [VERDICT_DENY] = "deny",
                                        [VERDICT_WOULD_DENY] = "would-deny",
                                        [VERDICT_ASK] = "ask"};

    return names[verdict];
}

json_t *json_text(const char *text)
{
    SCOPED_FREE char *escaped = text ? text_escape(text) : NULL;

    return escaped ? json_string_nocheck(escaped) : NULL;
}

json_t *json_utf8(const char *text)
{
    return json_string(text) ?: json_text(text);
}

json_t *json_time(struct timespec time)
{
    char seconds[32];
    struct tm parts;

    if (!gmtime_r(&time.tv_sec, &parts) || !strftime(seconds, sizeof(seconds), "%FT%T", &parts))
        return NULL;
    return json_sprintf("%s.%06ldZ", seconds, time.tv_nsec / 1000);
}

json_t *event_to_json(const struct audit_event *event, const char *sandbox)
{
    struct timespec time = event->time;

    if (time.tv_sec == 0)
        clock_gettime(CLOCK_REALTIME, &time);
    return json_pack("{so ss ss ss so* so so so* so* so* so*}", "time", json_time(time), "sandbox",
                     sandbox, "kind", event_kind_name(event->kind), "verdict",
                     verdict_name(event->verdict), "operation", json_text(event->operation),
                     "target", json_text(event->target), "rule", json_text(event->rule), "remedy",
                     json_text(event->remedy), "error", json_text(event->error), "pid",
                     event->pid ? json_integer(event->pid) : NULL, "program",
                     json_text(event->program));
}

json_t *request_to_json(const char *sandbox, const char *operation, const char *target, int result)
{
    bool refused =
        result == -EPERM || result == -EACCES || result == -EDQUOT || result == -EKEYREJECTED;
    json_t *line =
        event_to_json(&(struct audit_event){.kind = EVENT_LIFECYCLE,
                                            .verdict = refused ? VERDICT_DENY : VERDICT_ALLOW,
                                            .operation = operation,
                                            .target = target,
                                            .rule = "baseline:agent",
                                            .error = result < 0 ? error_message() : NULL},
                      sandbox);

    json_object_set_new(line, "kind", json_string(EVENT_REQUEST_KIND));
    return line;
}
