#include "cli/journal.h"

#include <inttypes.h>

#include "base/fd.h"
#include "base/text.h"

/* The sandbox decides how many events there are, so it must not decide how much we keep. */
#define AUDIT_BYTES_MAX (256UL << 20)
#define DENIALS_MAX 1000
#define DENIALS_SHOWN 8

static int write_event(struct journal *journal, const struct audit_event *event)
{
    json_auto_t *object = event_to_json(event, journal->sandbox);
    SCOPED_FREE char *line = object ? json_dumps(object, JSON_COMPACT) : NULL;

    NEED(line);
    /* One write for each line, so that runs can share a file. */
    size_t length = strlen(line);
    line[length++] = '\n';
    journal->audit_bytes += length;
    return fd_write_all(journal->audit, line, length);
}

static void audit(struct journal *journal, const struct audit_event *event)
{
    if (journal->audit_bytes > AUDIT_BYTES_MAX && event->kind != EVENT_LIFECYCLE) {
        journal->lost++;
        return;
    }
    int result = write_event(journal, event);
    if (result < 0) {
        journal->audit_error = -result;
        journal->lost++;
    }
}

void journal_deliver(void *context, const struct audit_event *event)
{
    struct journal *journal = context;

    if (journal->audit >= 0)
        audit(journal, event);

    if (traffic_count(journal->arena, &journal->traffic, event) < 0)
        journal->lost++;
    if (event_is_denial(event) &&
        denials_note(journal->arena, &journal->denials, DENIALS_MAX, event) < 0)
        journal->lost++;
}

void journal_summarise(const struct journal *journal)
{
    uint64_t shown = 0;

    for (size_t i = 0; i < journal->denials.distinct.count && i < DENIALS_SHOWN; i++) {
        const struct denial *denial = &journal->denials.distinct.at[i];
        const struct audit_event *event = &denial->event;
        char times[32] = "";

        if (denial->count > 1)
            snprintf(times, sizeof(times), ", %" PRIu64 " times", denial->count);
        /* The gateway tells its client why. Nothing tells a process of a failed lookup. */
        const char *more = event->kind == EVENT_EXEC ? event->error : NULL;
        say("%s %s %s (%s%s)%s%s%s%s", event->verdict == VERDICT_DENY ? "denied" : "would deny",
            event->operation ?: event_kind_name(event->kind), event->target, event->rule, times,
            more ? "; " : "", more ?: "", event->remedy ? "; remedy: " : "", event->remedy ?: "");
        shown += denial->count;
    }
    if (journal->denials.count > shown)
        say("and %" PRIu64 " more denials; --audit FILE lists them all",
            journal->denials.count - shown);
    if (journal->lost)
        say("%" PRIu64 " events were lost%s%s", journal->lost,
            journal->audit_error ? "; the audit file: " : "",
            journal->audit_error ? strerror(journal->audit_error) : "");
}
