/* `bailey events`: follows several sandboxes, and the agent, together. */
#include <poll.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/remote.h"
#include "cli/target.h"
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

static int read_events(const struct options *options, struct client *client)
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

static int follow(const struct options *options, struct client *clients, size_t count)
{
    struct pollfd *sources = arena_alloc(options->policy.arena, count, sizeof(*sources));

    NEED(sources);
    for (;;) {
        bool any = false;

        for (size_t i = 0; i < count; i++) {
            sources[i] = (struct pollfd){
                clients[i].fd, (short)(clients[i].fd < 0 ? 0 : client_events(&clients[i])), 0};
            any |= clients[i].fd >= 0;
        }
        if (!any)
            return 0;
        if (poll(sources, count, -1) < 0 && errno != EINTR)
            return fail_errno("cannot wait for events");
        for (size_t i = 0; i < count; i++) {
            int result = sources[i].revents ? read_events(options, &clients[i]) : 0;

            /* One sandbox that is killed is no reason to stop following the others. */
            if (result < 0 && (i == 0 || ferror(stdout)))
                return result;
            if (result < 0) {
                say("%s", error_message());
                client_close(&clients[i]);
            }
        }
    }
}

/* The first client is for the sandbox that was named, or else for the agent. */
static int watch(const struct options *options, const struct caller *caller, const targets *list,
                 struct client *clients)
{
    const char *id = options->words[0];

    TRY(id ? target_reach(id, caller, clients) : target_reach_agent(clients));
    if (clients->fd < 0 && list->count == 0)
        say("no sandbox of yours is running");
    for (size_t i = 0; i <= list->count; i++) {
        if (i > 0)
            TRY(target_open(&list->at[i - 1], caller, &clients[i]));
        if (clients[i].fd >= 0)
            TRY(client_request(
                &clients[i], "Watch",
                json_pack("{ss* sb}", "sandbox", id, "recent_only", options->recent)));
    }
    return follow(options, clients, list->count + 1);
}

int verb_events(struct options *options, const struct caller *caller)
{
    SCOPED(targets_close) targets list = {0};

    if (options->word_count > 1)
        return fail(EINVAL, "events takes one id at most");
    if (options->word_count == 0)
        TRY(targets_find(options->policy.arena, caller, "", &list));
    struct client *clients = arena_alloc(options->policy.arena, list.count + 1, sizeof(*clients));
    NEED(clients);
    for (size_t i = 0; i <= list.count; i++)
        clients[i].fd = -1;
    int result = watch(options, caller, &list, clients);
    for (size_t i = 0; i <= list.count; i++)
        client_close(&clients[i]);
    return result;
}
