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
    VEC_EACH (secret, &policy->secrets)
        if (text_after(secret->from, "env:"))
            say("%s: the agent reads its own variable %s, not yours", secret->origin.label,
                text_after(secret->from, "env:"));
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
    /* The agent keeps the files that were read from a grant, and edits one for an approval. */
    if (!uses_folder && !(policy_asks(&options->policy) && is_operator()))
        options->policy.files.count = 0;
    VEC_EACH (file, &options->policy.files)
        NEED(*file = path_join(options->policy.arena, caller->cwd, *file));
    TRY(policy_flatten(&options->policy, lines));
    *out = json_pack("{ss* sO ss*}", "name", name, "rules", lines, "folder",
                     uses_folder ? caller->cwd : NULL);
    return *out ? 0 : fail(EILSEQ, "the agent takes only UTF-8 in names");
}

int remote_fill(json_t *object, json_t *defaults)
{
    json_auto_t *owned = defaults;

    NEED(json_object_update_missing(object, owned) == 0);
    return 0;
}

int remote_complete(json_t *sandbox)
{
    NEED(json_object_set_new(sandbox, "labels", json_of_map(json_object_get(sandbox, "labels"))) ==
         0);
    return remote_fill(sandbox, json_pack("{si s[] s[] s[] s[]}", "owner", 0, "partial",
                                          "unobserved", "published", "questions"));
}

int remote_processes(struct client *client, const char *id, json_t **out)
{
    json_auto_t *answer = NULL;

    TRY(client_request(client, "ListProcesses", json_pack("{ss}", "sandbox", id)));
    TRY(client_reply(client, &answer));
    TRY(remote_fill(answer, json_pack("{s[]}", "processes")));
    JSON_EACH (process, json_object_get(answer, "processes")) {
        json_t *result = json_object_get(process, "result");

        TRY(remote_fill(process,
                        json_pack("{sb sb si}", "detached", false, "terminal", false, "pid", 0)));
        if (result)
            TRY(remote_fill(
                result, json_pack("{si si si}", "exit_code", 0, "signal", 0, "denial_count", 0)));
    }
    *out = json_incref(json_object_get(answer, "processes"));
    return 0;
}

int remote_remove(struct client *client, const char *id)
{
    TRY(client_request(client, "Remove", json_pack("{ss}", "sandbox", id)));
    return client_reply(client, NULL);
}

int remote_send_chunk(struct client *client, const char *id, Bailey__V1__FileChunk *chunk,
                      bool in_place)
{
    Bailey__V1__CopyInRequest request = BAILEY__V1__COPY_IN_REQUEST__INIT;

    request.sandbox = (char *)id;
    request.chunk = chunk;
    request.in_place = in_place;
    return client_push(client, &request.base);
}
