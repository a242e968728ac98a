#include "base/denials.h"

#include "base/text.h"

static bool same_text(const char *left, const char *right)
{
    return text_is(left ?: "", right ?: "");
}

int denials_note(struct arena *arena, struct denials *denials, size_t most,
                 const struct audit_event *event)
{
    struct denial made = {*event, 1};
    const char **texts[] = {&made.event.operation, &made.event.target, &made.event.rule,
                            &made.event.remedy,    &made.event.error,  &made.event.program};

    if (event->verdict == VERDICT_ALLOW)
        return 0;
    denials->count++;
    VEC_EACH (denial, &denials->distinct) {
        if (denial->event.verdict == event->verdict &&
            same_text(denial->event.target, event->target) &&
            same_text(denial->event.operation, event->operation) &&
            same_text(denial->event.rule, event->rule)) {
            denial->count++;
            return 0;
        }
    }
    if (denials->distinct.count == most)
        return 0;
    if (!made.event.time.tv_sec)
        clock_gettime(CLOCK_REALTIME, &made.event.time);
    ARRAY_EACH (text, texts)
        if (**text)
            NEED(**text = arena_strdup(arena, **text));
    return VEC_PUSH(arena, &denials->distinct, made);
}

json_t *denials_to_json(const struct denials *denials, const char *sandbox)
{
    json_auto_t *list = json_array();

    VEC_EACH (denial, &denials->distinct) {
        json_t *entry = event_to_json(&denial->event, sandbox);

        if (json_array_append_new(list, entry) < 0 ||
            json_object_set_new(entry, "count", json_integer((json_int_t)denial->count)) < 0)
            return NULL;
    }
    return json_incref(list);
}
