/* `bailey update` */
#include "cli/running.h"
#include "cli/verbs.h"
#include "policy/flat.h"

#define UPDATE_SECONDS 120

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

    TRY(running_reach_agent(&client, options->words[0]));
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
    TRY(sessions_connect(options->policy.arena, caller, options->words[0], &list));
    if (list.count == 0)
        return update_at_agent(options, caller, replaces ? NULL : lines);
    if (replaces) {
        TRY(options_read_files(options));
        TRY(policy_flatten(&options->policy, lines));
    }
    return session_ask(list.at,
                       json_pack("{ss sO}", "op", "revise", replaces ? "lines" : "add", lines),
                       UPDATE_SECONDS, &answer);
}
