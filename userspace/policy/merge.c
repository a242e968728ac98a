#include "policy/merge.h"

#include "base/fd.h"
#include "base/path.h"
#include "policy/parse.h"

#define USE_DEPTH_MAX 8
#define FILES_MAX 256

EMBED(baseline_policy, "policy/baseline.yaml")
EMBED(low_policy, "policy/levels/low.yaml")
EMBED(medium_policy, "policy/levels/medium.yaml")
EMBED(high_policy, "policy/levels/high.yaml")
EMBED(critical_policy, "policy/levels/critical.yaml")

static int read_policy(struct policy *policy, const char *path, struct blob *text)
{
    SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0)
        return fail_errno("cannot open the policy %s", path);
    int result = fd_read_all(policy->arena, fd, POLICY_BYTES_MAX, text);
    return result < 0 ? fail_within(result, "the policy %s", path) : 0;
}

static int merge_file(struct policy *policy, const char *path, unsigned depth)
{
    struct policy own = {.arena = policy->arena};
    const char *folder = path_parent(policy->arena, path);
    struct blob text = {0};
    strings uses = {0};

    NEED(folder);
    if (depth > USE_DEPTH_MAX || policy->files.count + depth >= FILES_MAX)
        return fail(ELOOP,
                    "%s: policies use each other in a circle, more than %d deep, or in "
                    "more than %d files",
                    path, USE_DEPTH_MAX, FILES_MAX);
    TRY(read_policy(policy, path, &text));

    /* Rules are joined in any order, but the file's own values must be set after those it uses. */
    own.rules = policy->rules;
    own.secrets = policy->secrets;
    own.supplied = policy->supplied;
    own.written_rules = policy->written_rules;
    own.tests = policy->tests;
    own.presets = policy->presets;
    TRY(policy_parse(&own, path, text, LAYER_FILE, &uses));
    policy->rules = own.rules;
    policy->secrets = own.secrets;
    policy->supplied = own.supplied;
    policy->written_rules = own.written_rules;
    policy->tests = own.tests;
    policy->presets = own.presets;
    policy->sections |= own.sections;

    VEC_EACH (use, &uses) {
        const char *used = *folder ? path_join(policy->arena, folder, *use) : *use;

        NEED(used);
        TRY(merge_file(policy, used, depth + 1));
    }
    for (int id = 0; id < SETTING_COUNT; id++)
        if (own.settings[id].text)
            TRY(policy_set(policy, id, own.settings[id].text, own.settings[id].origin));
    VEC_EACH (variable, &own.variables)
        TRY(policy_add_variable(policy, *variable));
    return VEC_PUSH(policy->arena, &policy->files, path);
}

int policy_merge_file(struct policy *policy, const char *path)
{
    return merge_file(policy, path, 0);
}

int policy_merge_baseline(struct policy *policy)
{
    const struct blob levels[] = {low_policy(), medium_policy(), high_policy(), critical_policy()};
    strings uses = {0};

    TRY(policy_set(policy, SETTING_LEVEL, "medium",
                   (struct origin){LAYER_BASELINE, "baseline:level"}));
    TRY(policy_parse(policy, "baseline", baseline_policy(), LAYER_BASELINE, &uses));
    return policy_parse(policy, "level", levels[policy_value(policy, SETTING_LEVEL)],
                        LAYER_BASELINE, &uses);
}
