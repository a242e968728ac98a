#include "cli/traffic.h"

#include "base/text.h"

#define TALLIES_MAX 1000

static int add_one(struct arena *arena, tallies *list, const char *name)
{
    VEC_EACH (tally, list) {
        if (text_is(tally->name, name)) {
            tally->count++;
            return 0;
        }
    }
    if (list->count == TALLIES_MAX)
        return 0;
    NEED(name = arena_strdup(arena, name));
    return VEC_PUSH(arena, list, (struct tally){name, 1});
}

static void count(struct counts *counts, const struct audit_event *event)
{
    if (event->verdict == VERDICT_DENY)
        counts->denied++;
    else if (event->error)
        counts->failed++;
    else
        counts->allowed++;
}

int traffic_count(struct arena *arena, struct traffic *traffic, const struct audit_event *event)
{
    bool succeeded = event->verdict == VERDICT_ALLOW && !event->error;

    /* What came of it is an event of its own. */
    if (event->verdict == VERDICT_WOULD_DENY)
        return 0;
    if (event->kind == EVENT_SECRET)
        return add_one(arena, &traffic->secrets, event->target);
    if (event->kind == EVENT_DNS || event->kind == EVENT_HTTP)
        count(event->kind == EVENT_DNS ? &traffic->lookups : &traffic->requests, event);
    /* What the kernel allows, which has a pid, the gateway then reports again. */
    if (event->kind != EVENT_CONNECT || (succeeded && event->pid))
        return 0;
    count(&traffic->connections, event);
    if (!succeeded || !text_is(event->operation ?: "", "connect"))
        return 0;
    return add_one(arena, &traffic->hosts, event->target);
}

static json_t *counts_to_json(const struct counts *counts)
{
    return json_pack("{sI sI sI}", "allowed", (json_int_t)counts->allowed, "denied",
                     (json_int_t)counts->denied, "failed", (json_int_t)counts->failed);
}

json_t *traffic_to_json(const struct traffic *traffic)
{
    return json_pack("{so so so}", "lookups", counts_to_json(&traffic->lookups), "connections",
                     counts_to_json(&traffic->connections), "requests",
                     counts_to_json(&traffic->requests));
}

json_t *tallies_to_json(const tallies *list, const char *name_key, const char *count_key)
{
    json_auto_t *array = json_array();

    VEC_EACH (tally, list)
        if (json_array_append_new(array, json_pack("{so sI}", name_key, json_text(tally->name),
                                                   count_key, (json_int_t)tally->count)) < 0)
            return NULL;
    return json_incref(array);
}
