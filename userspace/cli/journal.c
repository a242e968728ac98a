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

static bool same_text(const char *left, const char *right)
{
    return text_is(left ? left : "", right ? right : "");
}

static int tally(struct journal *journal, const struct audit_event *event)
{
    struct denial made = {*event, 1};
    const char **texts[] = {&made.event.operation, &made.event.target, &made.event.rule,
                            &made.event.remedy,    &made.event.error,  &made.event.program};

    journal->denial_count++;
    VEC_EACH (denial, &journal->denials) {
        if (denial->event.verdict == event->verdict &&
            same_text(denial->event.target, event->target) &&
            same_text(denial->event.operation, event->operation) &&
            same_text(denial->event.rule, event->rule)) {
            denial->count++;
            return 0;
        }
    }
    if (journal->denials.count == DENIALS_MAX)
        return 0;
    ARRAY_EACH (text, texts)
        if (**text)
            NEED(**text = arena_strdup(journal->arena, **text));
    return VEC_PUSH(journal->arena, &journal->denials, made);
}

void journal_deliver(void *context, const struct audit_event *event)
{
    struct journal *journal = context;

    if (journal->audit >= 0)
        audit(journal, event);
    if (journal->console)
        console_note(journal->console, event);
    if (traffic_count(journal->arena, &journal->traffic, event) < 0)
        journal->lost++;
    if (event->verdict != VERDICT_ALLOW && tally(journal, event) < 0)
        journal->lost++;
}

void journal_summarise(const struct journal *journal)
{
    uint64_t shown = 0;

    for (size_t i = 0; i < journal->denials.count && i < DENIALS_SHOWN; i++) {
        const struct denial *denial = &journal->denials.at[i];
        const struct audit_event *event = &denial->event;
        char times[32] = "";

        if (denial->count > 1)
            snprintf(times, sizeof(times), ", %" PRIu64 " times", denial->count);
        say("%s %s %s (%s%s)%s%s", event->verdict == VERDICT_DENY ? "denied" : "would deny",
            event->operation ?: event_kind_name(event->kind), event->target, event->rule, times,
            event->remedy ? "; remedy: " : "", event->remedy ?: "");
        shown += denial->count;
    }
    if (journal->denial_count > shown)
        say("and %" PRIu64 " more denials; --audit FILE lists them all",
            journal->denial_count - shown);
    if (journal->lost)
        say("%" PRIu64 " events were lost%s%s", journal->lost,
            journal->audit_error ? "; the audit file: " : "",
            journal->audit_error ? strerror(journal->audit_error) : "");
}
