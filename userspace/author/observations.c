#include "author/observations.h"

#include "base/path.h"
#include "base/text.h"

#define USES_MAX 500000

bool is_system_program_path(const char *path)
{
    return path_within(path, "/usr") || path_within(path, "/bin") || path_within(path, "/sbin");
}

static json_int_t kinds_of(const struct observations *observations, const char *target)
{
    return json_integer_value(json_object_get(observations->index, target));
}

bool observations_has(const struct observations *observations, enum use_kind kind,
                      const char *target)
{
    return kinds_of(observations, target) & 1 << kind;
}

static int add_use(struct observations *observations, enum use_kind kind, const char *target)
{
    json_int_t kinds = kinds_of(observations, target);

    if (kinds & 1 << kind)
        return 0;
    if (observations->uses.count == USES_MAX)
        return fail(E2BIG, "more than %d different things were used; learn from less", USES_MAX);
    NEED(observations->index || (observations->index = json_object()));
    NEED(json_object_set_new_nocheck(observations->index, target,
                                     json_integer(kinds | 1 << kind)) == 0);
    NEED(target = arena_strdup(observations->arena, target));
    return VEC_PUSH(observations->arena, &observations->uses, (struct use){kind, target});
}

/* A move fails between two grants, so one must hold both of its ends. */
static int take_move(struct observations *observations, const struct audit_event *event)
{
    const char *folder = TAKE(observations->moved);

    if (!folder || observations->mover != event->pid) {
        observations->mover = event->pid;
        NEED(observations->moved = path_parent(observations->arena, event->target));
        return 0;
    }
    while (!path_within(event->target, folder))
        NEED(folder = path_parent(observations->arena, folder));
    return add_use(observations, USE_MOVE, folder);
}

static int take_file(struct observations *observations, const struct audit_event *event,
                     const char *operation)
{
    if (text_is(operation, "read"))
        return add_use(observations, USE_READ, event->target);
    if (text_has_word("write truncate chmod chown attributes socket", ' ', operation))
        return add_use(observations, USE_CHANGE, event->target);
    if (!text_has_word("create remove rename link", ' ', operation))
        return add_use(observations, USE_BARRED, event->target);
    if (observations->live && *event->target == '/' &&
        text_has_word("rename link", ' ', operation) && event->verdict == VERDICT_WOULD_DENY)
        TRY(take_move(observations, event));
    return add_use(observations, USE_ENTRY, event->target);
}

static int take_allowed(struct observations *observations, const struct audit_event *event,
                        const char *rule)
{
    /* What a live run's own rules allow is in the policy already. */
    if (text_after(rule, "baseline:") || text_is(rule, "audit-mode") ||
        (observations->live && !text_is(rule, OBSERVED_RULE)))
        return 0;
    if (event->kind == EVENT_EXEC)
        return add_use(observations, USE_RUN, event->target);
    if (event->kind == EVENT_SECRET)
        return add_use(observations, USE_SECRET, event->target);
    if (event->kind == EVENT_DNS || event->kind == EVENT_FILE)
        return 0;
    return add_use(observations, event->kind == EVENT_HTTP ? USE_REQUEST : USE_REACHED,
                   event->target);
}

int observations_take(struct observations *observations, const struct audit_event *event)
{
    const char *operation = event->operation ?: "", *rule = event->rule ?: "";

    observations->events++;
    observations->saw_files |= event->kind <= EVENT_EXEC && event->pid;
    if (event->kind == EVENT_LIFECYCLE)
        observations->incomplete |= event->error && strstr(event->error, "events were lost");
    if (event->kind == EVENT_LIFECYCLE || !event->target ||
        text_has_word("accept reply", ' ', operation) || text_is(rule, "no-gain"))
        return 0;
    if (event->verdict == VERDICT_ALLOW)
        return take_allowed(observations, event, rule);
    if (text_is(rule, "metadata"))
        return add_use(observations, USE_METADATA, event->target);
    /* What somebody wrote a rule against is never proposed. */
    if (!text_has_word("default-deny private-address " OBSERVED_RULE, ' ', rule))
        return add_use(observations, USE_BARRED, event->target);
    switch (event->kind) {
    case EVENT_FILE:
        return take_file(observations, event, operation);
    case EVENT_EXEC:
        observations->system_refused |= is_system_program_path(event->target);
        return add_use(observations, USE_RUN, event->target);
    case EVENT_DNS:
        return add_use(observations, USE_LOOKUP, event->target);
    case EVENT_CONNECT:
        return add_use(observations, USE_CONNECT, event->target);
    default:
        return add_use(observations, event->kind == EVENT_HTTP ? USE_REQUEST : USE_BARRED,
                       event->target);
    }
}

void observations_close(struct observations *observations)
{
    json_decref(TAKE(observations->index));
}
