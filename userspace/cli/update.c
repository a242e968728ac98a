/* `bailey update` */
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"
#include "policy/flat.h"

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

int verb_update(struct options *options, const struct caller *caller)
{
    bool replaces = options->files.count || options->uses.count;
    SCOPED_CLIENT(client);
    bool has_settings =
        options->labels.count || options->policy.published.count || options->lifetime;
    json_auto_t *policy = NULL;
    json_auto_t *request = NULL;
    json_auto_t *lines = json_array();

    if (!replaces)
        TRY(list_additions(options, lines));
    if (options->word_count != 1 || !*options->words[0] ||
        !(replaces || has_settings || json_array_size(lines)))
        return fail(EINVAL, "update needs an id from bailey ps and a change, as in: "
                            "bailey update ID --allow example.com");
    int is_own = target_reach(options->words[0], caller, &client);
    TRY(is_own);
    if (replaces && is_own) {
        TRY(options_read_files(options) ?: policy_flatten(&options->policy, lines));
        NEED(policy = json_pack("{sO}", "rules", lines));
    } else if (replaces) {
        TRY(remote_policy(options, caller, &policy));
    }
    TRY(options_settings(options, true, &request));
    TRY(remote_fill(request, json_pack("{so sO* sO*}", "sandbox", json_text(options->words[0]),
                                       "add", replaces ? NULL : lines, "policy", policy)));
    TRY(client_request(&client, "Update", json_incref(request)));
    return client_reply(&client, NULL);
}
