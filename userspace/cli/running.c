/* `bailey ps`, `bailey events` and `bailey update`: the verbs for sandboxes that are running. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/event_bytes.h"
#include "base/parcel.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/holds.h"
#include "cli/verbs.h"

/* A supervisor that is suspended, as by Ctrl-Z, does not answer. */
#define QUERY_SECONDS 5
#define UPDATE_SECONDS 120

struct session {
    const char *id;
    int fd;
    char *unread;
    size_t size, recent_left;
    bool saw_teardown;
};

typedef VEC(struct session) sessions;

static void sessions_close(sessions *list)
{
    VEC_EACH (session, list)
        fd_close(&session->fd);
}

/* Connects to the caller's sandboxes whose ids start with `prefix`. */
static int connect_all(struct arena *arena, const struct caller *caller, const char *prefix,
                       sessions *out)
{
    struct state state;

    TRY(state_open(arena, caller, &state));
    SCOPED_FD folder = state.fd;
    SCOPED_DIR *dir = dir_open(folder, CONSOLE_FOLDER);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (!text_after(entry->d_name, prefix))
            continue;
        struct session session = {.id = arena_strdup(arena, entry->d_name)};

        NEED(session.id);
        if ((session.fd = console_connect(&state, session.id)) == -ESRCH)
            continue;
        TRY(session.fd);
        TRY(VEC_PUSH(arena, out, session));
    }
    if (*prefix && out->count == 0)
        return fail(ESRCH, "no sandbox %s of yours is running; bailey ps lists them", prefix);
    if (*prefix && out->count > 1)
        return fail(EINVAL, "more than one sandbox starts with %s", prefix);
    return 0;
}

static int ask(const struct session *session, json_t *request, time_t seconds,
               struct parcel *answer)
{
    const struct timeval wait = {.tv_sec = seconds};

    setsockopt(session->fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait));
    int result = parcel_send(session->fd, request, NULL, 0);
    /* One that refuses us hangs up at once, and its answer says why. */
    if (result == 0 || result == -EPIPE)
        result = parcel_await(session->fd, answer);
    return result < 0 ? fail_within(result, "sandbox %s", session->id) : 0;
}

int verb_ps(struct options *options, const struct caller *caller)
{
    SCOPED(sessions_close) sessions list = {0};
    json_auto_t *found = json_array();

    TRY(connect_all(options->policy.arena, caller, "", &list));
    if (!options->json)
        printf("%-12s  %-7s  %-20s  %s\n", "ID", "PID", "STARTED", "PROGRAM");
    VEC_EACH (session, &list) {
        SCOPED_PARCEL answer = {0};
        int result = ask(session, json_pack("{ss}", "op", "describe"), QUERY_SECONDS, &answer);

        if (result < 0 && result != -EPIPE)
            say("%s", error_message());
        if (result < 0)
            continue;
        json_object_del(answer.json, "recent_bytes");
        NEED(json_array_append(found, answer.json) == 0);
        if (!options->json)
            printf("%-12s  %-7lld  %.19sZ  %s\n", session->id,
                   json_integer_value(json_object_get(answer.json, "pid")),
                   json_member(answer.json, "started") ?: "",
                   json_member(answer.json, "program") ?: "");
    }
    return options->json ? json_write(STDOUT_FILENO, json_incref(found)) : 0;
}

static int print_event(const struct options *options, const char *id, const struct event *event)
{
    if (options->json) {
        json_auto_t *object = event_to_json(event, id);

        NEED(object && json_dumpf(object, stdout, JSON_COMPACT) == 0);
        putchar('\n');
        return 0;
    }
    print_line(stdout, "%s %-5s %s %s (%s)%s%s%s%s", id, verdict_name(event->verdict),
               event->operation ?: event_kind_name(event->kind), event->target, event->rule,
               event->error ? ": " : "", event->error ?: "", event->remedy ? "; remedy: " : "",
               event->remedy ?: "");
    return 0;
}

static int read_events(const struct options *options, struct session *session)
{
    ssize_t got = read(session->fd, session->unread + session->size, EVENT_BYTES_MAX);
    struct event event;
    uint32_t lost;
    size_t at = 0;
    int used;

    session->size += got > 0 ? got : 0;
    while ((used = event_decode(session->unread + at, session->size - at, &event, &lost)) > 0) {
        TRY(print_event(options, session->id, &event));
        session->saw_teardown |= event.kind == EVENT_LIFECYCLE && text_is(event.target, "teardown");
        at += used;
    }
    TRY(used);
    memmove(session->unread, session->unread + at, session->size -= at);
    session->recent_left -= at < session->recent_left ? at : session->recent_left;
    if (got <= 0 && !session->saw_teardown)
        say("the events of %s broke off: it was killed, or they came too fast", session->id);
    if (got <= 0 || (options->recent && session->recent_left == 0))
        fd_close(&session->fd);
    return fflush(stdout) == 0 ? 0 : fail_errno("cannot write the events");
}

static int follow(const struct options *options, sessions *list)
{
    struct pollfd *sources = arena_alloc(options->policy.arena, list->count, sizeof(*sources));

    NEED(sources);
    for (;;) {
        bool any = false;

        for (size_t i = 0; i < list->count; i++) {
            sources[i] = (struct pollfd){.fd = list->at[i].fd, .events = POLLIN};
            any |= list->at[i].fd >= 0;
        }
        if (!any)
            return 0;
        if (poll(sources, list->count, -1) < 0 && errno != EINTR)
            return fail_errno("cannot wait for events");
        for (size_t i = 0; i < list->count; i++)
            if (sources[i].revents)
                TRY(read_events(options, &list->at[i]));
    }
}

int verb_events(struct options *options, const struct caller *caller)
{
    SCOPED(sessions_close) sessions list = {0};

    if (options->word_count > 1)
        return fail(EINVAL, "events takes one id at most");
    TRY(connect_all(options->policy.arena, caller, options->words[0] ?: "", &list));
    if (list.count == 0)
        say("no sandbox of yours is running");
    VEC_EACH (session, &list) {
        SCOPED_PARCEL answer = {0};
        int result = ask(session, json_pack("{ss}", "op", "events"), QUERY_SECONDS, &answer);

        if (result < 0 && options->word_count)
            return result;
        if (result < 0) {
            say("%s", error_message());
            fd_close(&session->fd);
        }
        session->recent_left = json_integer_value(json_object_get(answer.json, "recent_bytes"));
        NEED(session->unread = arena_alloc(options->policy.arena, 2, EVENT_BYTES_MAX));
    }
    return follow(options, &list);
}

int verb_update(struct options *options, const struct caller *caller)
{
    SCOPED(sessions_close) sessions list = {0};
    SCOPED_PARCEL answer = {0};
    json_auto_t *rules = json_array();

    if (options->word_count != 1 || !*options->words[0] || options->policy.rules.count == 0)
        return fail(EINVAL, "update needs an id from bailey ps and a rule, as in: "
                            "bailey update ID --allow example.com");
    VEC_EACH (rule, &options->policy.rules)
        NEED(json_array_append_new(
                 rules, json_pack("{ss}", rule->kind == RULE_NET_ALLOW ? "allow" : "block",
                                  rule->text)) == 0);
    TRY(connect_all(options->policy.arena, caller, options->words[0], &list));
    return ask(list.at, json_pack("{ss sO}", "op", "update", "rules", rules), UPDATE_SECONDS,
               &answer);
}
