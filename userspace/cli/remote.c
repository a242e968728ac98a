#include "cli/remote.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/flat.h"

static int take_name(struct options *options, const char **name)
{
    strings files = {0};

    VEC_EACH (file, &options->files) {
        if (strpbrk(*file, "/."))
            TRY(VEC_PUSH(options->policy.arena, &files, *file));
        else if (*name)
            return fail(EINVAL, "only one installed policy can be named; for a file write ./%s",
                        *file);
        else
            *name = *file;
    }
    options->files = files;
    return 0;
}

/* The agent has another home and another environment. */
static int localise(struct policy *policy, const struct caller *caller, bool *uses_folder)
{
    struct policy local = {.arena = policy->arena};

    *uses_folder = policy->settings[SETTING_IMAGE].text || policy->secrets.count;
    VEC_EACH (rule, &policy->rules) {
        *uses_folder |= !rule_is_net(rule->kind) && !text_after(rule->text, "**");
        if (caller->privileged && path_within(rule->text, "~"))
            NEED(rule->text = absolute_path(policy->arena, caller, rule->text));
    }
    VEC_EACH (variable, &policy->variables)
        if (variable->value || (variable->value = getenv(variable->name)))
            TRY(policy_add_variable(&local, *variable));
    policy->variables = local.variables;
    policy->variable_names = local.variable_names;
    return 0;
}

/* Root, or the user whose own agent it is. */
static bool is_operator(void)
{
    struct stat status;

    return geteuid() == 0 ||
           (stat(client_socket_path(), &status) == 0 && status.st_uid == geteuid());
}

int remote_policy(struct options *options, const struct caller *caller, json_t **out)
{
    json_auto_t *lines = json_array();
    const char *name = NULL;
    bool uses_folder;

    TRY(take_name(options, &name));
    TRY(options_read_files(options));
    TRY(localise(&options->policy, caller, &uses_folder));
    uses_folder &= is_operator();
    /* Only a grant could show the files that were read, and they are then kept read-only. */
    if (!uses_folder)
        options->policy.files.count = 0;
    TRY(policy_flatten(&options->policy, lines));
    *out = json_pack("{ss* sO ss*}", "name", name, "rules", lines, "folder",
                     uses_folder ? caller->cwd : NULL);
    return *out ? 0 : fail(EILSEQ, "the agent takes only UTF-8 in names");
}

int remote_complete(json_t *sandbox)
{
    json_auto_t *defaults = json_pack("{si s[] s[]}", "owner", 0, "partial", "unobserved");

    NEED(json_object_update_missing(sandbox, defaults) == 0);
    return 0;
}

int remote_remove(struct client *client, const char *id)
{
    TRY(client_request(client, "Remove", json_pack("{ss}", "sandbox", id)));
    return client_reply(client, NULL);
}
