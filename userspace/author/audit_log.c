#include "author/audit_log.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/json.h"
#include "base/screen.h"
#include "base/text.h"

#define LINE_BYTES_MAX 65536

static bool read_event(const json_t *object, struct audit_event *out)
{
    const char *kind = json_member(object, "kind") ?: "",
               *verdict = json_member(object, "verdict") ?: "";
    struct audit_event event = {.operation = json_member(object, "operation"),
                                .target = json_member(object, "target"),
                                .rule = json_member(object, "rule"),
                                .error = json_member(object, "error"),
                                .pid = (pid_t)json_integer_value(json_object_get(object, "pid"))};

    while (!text_is(kind, event_kind_name(event.kind)))
        if (event.kind++ == EVENT_LIFECYCLE)
            return false;
    while (!text_is(verdict, verdict_name(event.verdict)))
        if (event.verdict++ == VERDICT_WOULD_DENY)
            return false;
    *out = event;
    return event.target;
}

static bool is_wanted(const struct audit_log *log, const json_t *object)
{
    static const char *const keys[AUDIT_FIELDS] = {"namespace", "pod", "container", "sandbox"};

    for (int field = 0; field < AUDIT_FIELDS; field++) {
        const char *wanted = log->wanted[field], *value = json_member(object, keys[field]);

        /* A pod's gateway serves all its containers, and its events name none. */
        if (field == AUDIT_CONTAINER && !value && json_member(object, "pod"))
            continue;
        if (wanted && (!value || (fnmatch(wanted, value, 0) != 0 &&
                                  (field != AUDIT_SANDBOX || !text_after(value, wanted)))))
            return false;
    }
    return true;
}

static int note_source(struct arena *arena, strings *list, const json_t *object)
{
    const char *pod = json_member(object, "pod");
    char name[200];

    if (pod)
        snprintf(name, sizeof(name), "%s/%s/%s", json_member(object, "namespace") ?: "", pod,
                 json_member(object, "container") ?: "");
    else
        snprintf(name, sizeof(name), "%s", json_member(object, "sandbox") ?: "?");
    if (list->count == AUDIT_NAMES_MAX || strings_have(list, name))
        return 0;
    const char *copy = arena_strdup(arena, name);
    NEED(copy);
    return VEC_PUSH(arena, list, copy);
}

static int read_object(struct audit_log *log, const json_t *object,
                       struct observations *observations)
{
    struct audit_event event;

    if (!read_event(object, &event)) {
        log->broken +=
            json_object_get(object, "verdict") && json_object_get(object, "target") &&
            !text_has_word("approval " EVENT_REQUEST_KIND, ' ', json_member(object, "kind") ?: "");
        return 0;
    }
    if (!is_wanted(log, object))
        return note_source(observations->arena, &log->others, object);
    TRY(note_source(observations->arena, &log->sandboxes, object));
    return observations_take(observations, &event);
}

/* kubectl can put a pod's name and a time before an event, and a line can hold several. */
static int read_line(struct audit_log *log, const char *line, struct observations *observations)
{
    while ((line = strchr(line, '{'))) {
        json_error_t end;
        json_auto_t *object = json_loads(line, JSON_DISABLE_EOF_CHECK, &end);

        if (!object) {
            log->broken += text_after(line, "{\"time\"") || strstr(line, "\"verdict\"");
            return 0;
        }
        TRY(read_object(log, object, observations));
        line += end.position;
    }
    return 0;
}

int audit_log_read(struct audit_log *log, FILE *stream, struct observations *observations)
{
    SCOPED_FREE char *line = malloc(LINE_BYTES_MAX);
    SCOPED_PROGRESS progress = {0};

    NEED(line);
    for (uint64_t count = 1; fgets(line, LINE_BYTES_MAX, stream); count++) {
        if (count == 1 && (text_after(line, "\xff\xfe") || text_after(line, "\xfe\xff")))
            return fail(EILSEQ, "it is UTF-16; save it as UTF-8");
        if (count == 1 && text_after(line, "\x1f\x8b"))
            return fail(EILSEQ, "it is compressed; unpack it, or pipe it to --from -");
        progress_show(&progress, "learning: %" PRIu64 " lines read", count);
        TRY(read_line(log, line, observations));
    }
    return ferror(stream) ? fail_errno("cannot read it") : 0;
}
