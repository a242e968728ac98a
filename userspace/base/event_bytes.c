#include "base/event_bytes.h"

#include <string.h>

#include "base/error.h"

struct header {
    uint16_t size;
    uint8_t kind, verdict;
    uint32_t lost, seconds, nanoseconds;
    int32_t pid;
};

size_t event_encode(const struct audit_event *event, uint32_t lost, char out[EVENT_BYTES_MAX])
{
    const char *texts[] = {event->operation, event->target, event->rule,
                           event->remedy,    event->error,  event->program};
    char *end = out + sizeof(struct header);

    _Static_assert(sizeof(struct header) + COUNT(texts) * (EVENT_TEXT_MAX + 1) <= EVENT_BYTES_MAX,
                   "every record fits");
    ARRAY_EACH (text, texts) {
        if (*text)
            end = mempcpy(end, *text, strnlen(*text, EVENT_TEXT_MAX));
        *end++ = '\0';
    }
    struct header header = {end - out,          event->kind,         event->verdict, lost,
                            event->time.tv_sec, event->time.tv_nsec, event->pid};
    memcpy(out, &header, sizeof(header));
    return header.size;
}

static int malformed(void)
{
    return fail(EBADMSG, "an event is malformed");
}

int event_decode(const char *data, size_t size, struct audit_event *event, uint32_t *lost)
{
    struct header header;

    if (size < sizeof(header))
        return 0;
    memcpy(&header, data, sizeof(header));
    if (header.size < sizeof(header) || header.size > EVENT_BYTES_MAX ||
        header.kind > EVENT_APPROVAL || header.verdict > VERDICT_ASK ||
        header.nanoseconds >= 1000000000)
        return malformed();
    if (size < header.size)
        return 0;
    struct audit_event read = {.time = {header.seconds, header.nanoseconds},
                               .kind = header.kind,
                               .verdict = header.verdict,
                               .pid = header.pid};
    const char **texts[] = {&read.operation, &read.target, &read.rule,
                            &read.remedy,    &read.error,  &read.program};
    const char *at = data + sizeof(header);

    ARRAY_EACH (text, texts) {
        const char *end = memchr(at, '\0', data + header.size - at);

        if (!end)
            return malformed();
        **text = end > at ? at : NULL;
        at = end + 1;
    }
    if (!read.target || !read.rule)
        return malformed();
    *event = read;
    *lost = header.lost;
    return header.size;
}
