/* `bailey events`: follows the consoles and the agent together. */
#include <poll.h>
#include <unistd.h>

#include "base/event_bytes.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/running.h"
#include "cli/verbs.h"

/* The texts are escaped already. */
static int print_event(const struct options *options, const json_t *event)
{
    const char *error = json_member(event, "error"), *remedy = json_member(event, "remedy");

    NEED(event);
    if (json_count(event, "lost"))
        say("%zu events came too fast, and are missing here", (size_t)json_count(event, "lost"));
    if (options->json) {
        NEED(json_dumpf(event, stdout, JSON_COMPACT) == 0);
        putchar('\n');
        return 0;
    }
    printf("%s %-5s %s %s (%s)%s%s%s%s\n", json_member(event, "sandbox") ?: "",
           json_member(event, "verdict") ?: "",
           json_member(event, "operation") ?: json_member(event, "kind") ?: "",
           json_member(event, "target") ?: "", json_member(event, "rule") ?: "", error ? ": " : "",
           error ?: "", remedy ? "; remedy: " : "", remedy ?: "");
    return 0;
}

static int read_agents_events(const struct options *options, struct client *client)
{
    ProtobufCMessage *message;
    int result;

    TRY(client_exchange(client, false));
    while ((result = client_receive(client, false, &message)) > 0) {
        json_auto_t *event = NULL;

        TRY(message_to_json(message, &event));
        TRY(print_event(options, event));
    }
    if (result == 0)
        client_close(client);
    if (result != -EAGAIN || client->closed)
        TRY(result);
    return fflush(stdout) == 0 ? 0 : fail_errno("cannot write the events");
}

static int read_events(const struct options *options, struct control_session *session)
{
    ssize_t got = read(session->fd, session->unread + session->size, EVENT_BYTES_MAX);
    struct audit_event event;
    uint32_t lost;
    size_t at = 0;
    int used;

    session->size += got > 0 ? got : 0;
    while ((used = event_decode(session->unread + at, session->size - at, &event, &lost)) > 0) {
        json_auto_t *object = event_to_json(&event, session->id);

        TRY(print_event(options, object));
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

static int follow(const struct options *options, sessions *list, struct client *agent)
{
    struct pollfd *sources = arena_alloc(options->policy.arena, list->count + 1, sizeof(*sources));

    NEED(sources);
    for (;;) {
        bool any = agent->fd >= 0;

        sources[list->count] =
            (struct pollfd){agent->fd, (short)(any ? client_events(agent) : 0), 0};
        for (size_t i = 0; i < list->count; i++) {
            sources[i] = (struct pollfd){.fd = list->at[i].fd, .events = POLLIN};
            any |= list->at[i].fd >= 0;
        }
        if (!any)
            return 0;
        if (poll(sources, list->count + 1, -1) < 0 && errno != EINTR)
            return fail_errno("cannot wait for events");
        for (size_t i = 0; i < list->count; i++)
            if (sources[i].revents)
                TRY(read_events(options, &list->at[i]));
        if (sources[list->count].revents)
            TRY(read_agents_events(options, agent));
    }
}

int verb_events(struct options *options, const struct caller *caller)
{
    SCOPED(sessions_close) sessions list = {0};
    const char *id = options->words[0];
    SCOPED_CLIENT(agent);

    if (options->word_count > 1)
        return fail(EINVAL, "events takes one id at most");
    TRY(sessions_connect(options->policy.arena, caller, id ?: "", &list));
    if (!id || list.count == 0)
        TRY(running_reach_agent(&agent, id));
    if (agent.fd >= 0)
        TRY(client_request(&agent, "Watch",
                           json_pack("{ss* sb}", "sandbox", id, "recent_only", options->recent)));
    else if (list.count == 0)
        say("no sandbox of yours is running");
    VEC_EACH (session, &list) {
        SCOPED_PARCEL answer = {0};
        int result =
            session_ask(session, json_pack("{ss}", "op", "events"), QUERY_SECONDS, &answer);

        if (result < 0 && options->word_count)
            return result;
        if (result < 0) {
            say("%s", error_message());
            fd_close(&session->fd);
        }
        session->recent_left = json_integer_value(json_object_get(answer.json, "recent_bytes"));
        NEED(session->unread = arena_alloc(options->policy.arena, 2, EVENT_BYTES_MAX));
    }
    return follow(options, &list, &agent);
}
