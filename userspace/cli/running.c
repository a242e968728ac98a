/*
 * `bailey ps`, `bailey events` and `bailey update`: the verbs for sandboxes that are running,
 * under a `bailey run` of the caller's or under the agent.
 */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/event_bytes.h"
#include "base/packet.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/holds.h"
#include "cli/remote.h"
#include "cli/verbs.h"
#include "policy/flat.h"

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
    if (*prefix && out->count > 1)
        return fail(EINVAL, "more than one sandbox starts with %s", prefix);
    return 0;
}

/* Leaves the client closed where there is no agent, unless a sandbox is sought there. */
static int reach_agent(struct client *client, const char *sought)
{
    int result = client_open(client);

    if (result == 0 || (result != -ENOTCONN && result != -EACCES))
        return result;
    client_close(client);
    if (sought)
        return fail(ESRCH, "no sandbox %s of yours is running; bailey ps lists them", sought);
    return 0;
}

static int list_at_agent(json_t *found)
{
    json_auto_t *answer = NULL;
    SCOPED_CLIENT(client);

    TRY(reach_agent(&client, NULL));
    if (client.fd < 0)
        return 0;
    TRY(client_request(&client, "List", json_object()));
    TRY(client_reply(&client, &answer));
    JSON_EACH (sandbox, json_object_get(answer, "sandboxes"))
        NEED(remote_complete(sandbox) == 0 && json_array_append(found, sandbox) == 0);
    return 0;
}

static void print_sandbox(const json_t *sandbox)
{
    const char *program = json_member(sandbox, "program");

    printf("%-12s  %-7lld  %.19sZ  ", json_member(sandbox, "sandbox") ?: "",
           json_integer_value(json_object_get(sandbox, "pid")),
           json_member(sandbox, "started") ?: "");
    if (program)
        puts(program);
    else
        print_line(stdout, "(policy %s, %s)", json_member(sandbox, "policy") ?: "",
                   json_member(sandbox, "state") ?: "");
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
    VEC_EACH (session, &list) {
        SCOPED_PARCEL answer = {0};
        int result = ask(session, json_pack("{ss}", "op", "describe"), QUERY_SECONDS, &answer);

        if (result < 0 && result != -EPIPE)
            say("%s", error_message());
        if (result < 0)
            continue;
        json_object_del(answer.json, "recent_bytes");
        NEED(json_array_append(found, answer.json) == 0);
    }
    if (list_at_agent(found) < 0)
        say("%s", error_message());
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(found));
    printf("%-12s  %-7s  %-20s  %s\n", "ID", "PID", "STARTED", "PROGRAM");
    JSON_EACH (sandbox, found)
        print_sandbox(sandbox);
    return 0;
}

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

static int read_events(const struct options *options, struct session *session)
{
    ssize_t got = read(session->fd, session->unread + session->size, EVENT_BYTES_MAX);
    struct event event;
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
    TRY(connect_all(options->policy.arena, caller, id ?: "", &list));
    if (!id || list.count == 0)
        TRY(reach_agent(&agent, id));
    if (agent.fd >= 0)
        TRY(client_request(&agent, "Watch",
                           json_pack("{ss* sb}", "sandbox", id, "recent_only", options->recent)));
    else if (list.count == 0)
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
    return follow(options, &list, &agent);
}

static int list_additions(const struct options *options, json_t *lines)
{
    TRY(policy_flatten(&options->policy, lines));
    if (json_array_size(lines) != options->policy.rules.count)
        return fail(ENOTSUP, "only file, exec and network rules can be added to a running sandbox");
    JSON_EACH (line, lines)
        NEED(json_object_set_new(line, "origin",
                                 json_sprintf("update %s", json_member(line, "origin"))) == 0);
    return 0;
}

static int update_at_agent(struct options *options, const struct caller *caller, json_t *add)
{
    json_auto_t *policy = NULL;
    SCOPED_CLIENT(client);

    TRY(reach_agent(&client, options->words[0]));
    if (!add)
        TRY(remote_policy(options, caller, &policy));
    TRY(client_request(
        &client, "Update",
        json_pack("{ss sO* sO*}", "sandbox", options->words[0], "add", add, "policy", policy)));
    return client_reply(&client, NULL);
}

int verb_update(struct options *options, const struct caller *caller)
{
    bool replaces = options->files.count || options->uses.count;
    SCOPED(sessions_close) sessions list = {0};
    SCOPED_PARCEL answer = {0};
    json_auto_t *lines = json_array();

    if (!replaces)
        TRY(list_additions(options, lines));
    if (options->word_count != 1 || !*options->words[0] || !(replaces || json_array_size(lines)))
        return fail(EINVAL, "update needs an id from bailey ps and a rule, as in: "
                            "bailey update ID --allow example.com");
    TRY(connect_all(options->policy.arena, caller, options->words[0], &list));
    if (list.count == 0)
        return update_at_agent(options, caller, replaces ? NULL : lines);
    if (replaces) {
        TRY(options_read_files(options));
        TRY(policy_flatten(&options->policy, lines));
    }
    return ask(list.at, json_pack("{ss sO}", "op", "revise", replaces ? "lines" : "add", lines),
               UPDATE_SECONDS, &answer);
}
