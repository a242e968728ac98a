/* `bailey snapshot`, `fork`, `pause` and `resume` */
#include "image/snapshot.h"

#include <unistd.h>

#include "base/exit_codes.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"

/* Gives a Snapshot of the API its defaults, and the verb that can start from it. */
static int complete(json_t *snapshot, const char *starter)
{
    return remote_fill(snapshot, json_pack("{ss ss si sb ss}", "image", "", "policy", "", "bytes",
                                           0, "writable_root", false, "for", starter));
}

int verb_snapshot(struct options *options, const struct caller *caller)
{
    json_auto_t *snapshot = NULL;
    SCOPED_CLIENT(client);
    const char *key;

    if (options->word_count != 2)
        return fail(EINVAL, "snapshot needs an id and a name, as in: bailey snapshot 3f9a built");
    TRY(snapshot_key(options->policy.arena, 0, options->words[1], &key));
    int is_own = target_reach(options->words[0], caller, &client);
    TRY(is_own);
    TRY(client_request(
        &client, "CreateSnapshot",
        json_pack("{so ss}", "sandbox", json_text(options->words[0]), "name", options->words[1])));
    TRY(client_reply(&client, &snapshot) ?: complete(snapshot, is_own ? "run" : "create"));
    return options->json ? json_write(STDOUT_FILENO, json_incref(snapshot)) : 0;
}

/* An agent that runs as the caller has the caller's own store. */
static int add_agents(json_t *list)
{
    json_auto_t *answer = NULL;
    SCOPED_CLIENT(client);

    TRY(target_reach_agent(&client));
    if (client.fd < 0)
        return 0;
    TRY(client_request(&client, "ListSnapshots", json_object()) ?: client_reply(&client, &answer));
    JSON_EACH (kept, json_object_get(answer, "snapshots")) {
        json_t *same = NULL;

        JSON_EACH (own, list)
            if (json_equal(json_object_get(own, "name"), json_object_get(kept, "name")) &&
                json_equal(json_object_get(own, "created"), json_object_get(kept, "created")))
                same = own;
        NEED(same ? json_object_set_new(same, "for", json_string("both")) == 0
                  : complete(kept, "create") == 0 && json_array_append(list, kept) == 0);
    }
    return 0;
}

int verb_snapshot_list(struct options *options, const struct caller *caller)
{
    json_auto_t *list = NULL;

    TRY(snapshots_list(caller, caller->uid, &list));
    JSON_EACH (snapshot, list)
        TRY(complete(snapshot, "run"));
    if (add_agents(list) < 0)
        say("%s", error_message());
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(list));
    printf("%-24s  %-6s  %8s  %-20s  %s\n", "NAME", "FOR", "SIZE", "CREATED", "IMAGE");
    JSON_EACH (snapshot, list)
        print_line(stdout, "%-24s  %-6s  %7.1fM  %-19.19sZ  %s",
                   json_member(snapshot, "name") ?: "", json_member(snapshot, "for"),
                   (double)json_count(snapshot, "bytes") / (1 << 20),
                   json_member(snapshot, "created") ?: "", json_member(snapshot, "image"));
    return 0;
}

/* The agent is asked first, so that it also lets go of the sandboxes that it has made ahead. */
static int remove_one(const struct caller *caller, const char *name)
{
    SCOPED_CLIENT(client);

    if (target_reach_agent(&client) == 0 && client.fd >= 0 &&
        client_request(&client, "RemoveSnapshot", json_pack("{so}", "name", json_text(name))) ==
            0 &&
        client_reply(&client, NULL) == 0)
        return 0;
    return snapshot_remove(caller, caller->uid, name);
}

int verb_snapshot_rm(struct options *options, const struct caller *caller)
{
    json_auto_t *removed = json_array();
    int failures = 0;

    if (!options->word_count)
        return fail(EINVAL, "name a snapshot; bailey snapshot list shows them");
    for (char **name = options->words; *name; name++) {
        if (remove_one(caller, *name) == 0) {
            NEED(json_array_append_new(removed, json_text(*name)) == 0);
            continue;
        }
        say("%s", error_message());
        failures++;
    }
    TRY(snapshots_collect(caller));
    if (options->json)
        TRY(json_write(STDOUT_FILENO, json_incref(removed)));
    return failures ? EXIT_REFUSED : 0;
}

/* Returns whether the sandbox is one of the caller's own runs. */
static int reach(const struct options *options, const struct caller *caller, struct client *client)
{
    if (options->word_count != 1 || !*options->words[0])
        return fail(EINVAL, "it needs one id, from bailey create or bailey ps");
    return target_reach(options->words[0], caller, client);
}

/* Makes a call about that sandbox whose answer is a Sandbox. It adds the id to `request`. */
static int call(const struct options *options, struct client *client, const char *method,
                json_t *request, json_t **out)
{
    TRY(remote_fill(request, json_pack("{so}", "sandbox", json_text(options->words[0]))));
    TRY(client_request(client, method, json_incref(request)) ?: client_reply(client, out));
    TRY(remote_complete(*out));
    return options->json ? json_write(STDOUT_FILENO, json_incref(*out)) : 0;
}

int verb_fork(struct options *options, const struct caller *caller)
{
    json_auto_t *request = NULL;
    json_auto_t *sandbox = NULL;
    SCOPED_CLIENT(client);
    int is_own = reach(options, caller, &client);

    TRY(is_own);
    if (is_own)
        return fail(ENOTSUP, "only the agent's sandboxes can be forked; take a snapshot of this "
                             "one, and start it with bailey run --from");
    TRY(options_settings(options, false, &request));
    json_object_del(request, "publish");
    TRY(remote_fill(request,
                    json_pack("{sI}", "idle_timeout_ms", (json_int_t)options->idle_timeout)));
    TRY(call(options, &client, "Fork", request, &sandbox));
    if (!options->json)
        print_line(stdout, "%s", json_member(sandbox, "sandbox") ?: "");
    return 0;
}

static int set_paused(const struct options *options, const struct caller *caller,
                      const char *method)
{
    json_auto_t *request = json_object();
    json_auto_t *sandbox = NULL;
    SCOPED_CLIENT(client);

    TRY(reach(options, caller, &client));
    return call(options, &client, method, request, &sandbox);
}

int verb_pause(struct options *options, const struct caller *caller)
{
    return set_paused(options, caller, "Pause");
}

int verb_resume(struct options *options, const struct caller *caller)
{
    return set_paused(options, caller, "Resume");
}
