#include "author/learning_policy.h"

#include <sys/stat.h>

#include "author/cover.h"
#include "author/sensitive.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

static const struct origin learning = {LAYER_FLAG, OBSERVED_RULE};

static bool is_folder_grant(const struct claim *claim)
{
    return (claim->rule->kind == RULE_READ || claim->rule->kind == RULE_WRITE) && !claim->pattern &&
           S_ISDIR(claim->type);
}

/* The paths in a folder, but for symlinks. */
static int list_entries(struct arena *arena, const char *folder, strings *out)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    if (!dir)
        return fail_errno("cannot list %s", folder);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        const char *path = path_join(arena, folder, entry->d_name);

        NEED(path);
        if (!S_ISLNK(dir_entry_type(dir, entry)))
            TRY(VEC_PUSH(arena, out, path));
    }
    return 0;
}

int learning_policy_choose_scopes(struct policy *policy, const struct caller *caller,
                                  struct live_run *run)
{
    struct policy before;
    claims all = {0};
    bool kept_whole = false, named = false;

    TRY(policy_copy(policy, &before));
    TRY(claims_read(&before, caller, &all));
    policy->rules.count = 0;
    VEC_EACH (claim, &all) {
        bool grant = claim->path && is_folder_grant(claim);
        bool scope =
            grant && claim->rule->origin.layer == LAYER_FLAG && !path_is_credential(claim->path);
        struct location location;
        const char *typed = scope ? absolute_path(policy->arena, caller, claim->rule->text) : "/";

        /* A grant through a symlink stays as it is written, where it is checked like any other. */
        NEED(typed);
        TRY(locate(policy->arena, typed, NULL, &location));
        scope &= !location.links.count && !strchr(claim->path ?: "", '*');
        kept_whole |= grant && !scope && path_within(caller->cwd, claim->path);
        named |= scope && text_is(claim->path, caller->cwd);
        if (scope)
            TRY(VEC_PUSH(policy->arena, &run->scopes,
                         (struct scope){claim->path, claim->rule->kind == RULE_WRITE}));
        else
            TRY(VEC_PUSH(policy->arena, &policy->rules, *claim->rule));
    }
    if (run->scopes.count && !policy->files.count)
        policy->sections &= ~(SECTION_READ | SECTION_WRITE);
    run->project = named || (!kept_whole && !path_is_broad(caller->cwd, caller) &&
                             !is_system_path(caller->cwd) && !path_is_credential(caller->cwd));
    if (!run->project)
        return 0;
    if (strchr(caller->cwd, '*'))
        return fail(EINVAL, "this folder's path holds a *, which rules take for a wildcard");
    if (!named)
        TRY(VEC_PUSH(policy->arena, &run->scopes, (struct scope){caller->cwd, true}));
    return list_entries(policy->arena, caller->cwd, &run->entries);
}

/* A grant that names a credential itself is the user's own choice, and stands. */
static int find_credentials(const struct policy *policy, const struct caller *caller,
                            struct live_run *run)
{
    claims all = {0};
    strings found = {0};

    TRY(claims_read(policy, caller, &all));
    VEC_EACH (claim, &all)
        if (is_folder_grant(claim) && !path_is_credential(claim->path))
            TRY(credentials_find(policy->arena, claim->path, &found));
    VEC_EACH (path, &found) {
        bool named = false;

        VEC_EACH (claim, &all)
            named |= claim->path && !rule_restricts(claim->rule->kind) &&
                     path_within(claim->path, *path);
        if (!named)
            TRY(VEC_PUSH(policy->arena, &run->credentials, *path));
    }
    return 0;
}

static int watch_scope(struct policy *policy, const char *path)
{
    strings parts = {0};

    if (!text_is(path, "/"))
        return policy_add_rule(policy, (struct rule){RULE_DENY, path, learning});
    TRY(list_entries(policy->arena, path, &parts));
    VEC_EACH (part, &parts)
        if (!text_has_word("/usr /proc /sys /dev /tmp " WORKSPACE, ' ', *part))
            TRY(policy_add_rule(policy, (struct rule){RULE_DENY, *part, learning}));
    return 0;
}

/* In audit mode a deny rule refuses nothing, and makes an event of all that it covers. */
static int add_watchers(struct policy *policy, const struct live_run *run)
{
    static const char *const private[] = {"/tmp", WORKSPACE, "~"};
    static const char *const libraries[] = {"**/*.so", "**/*.so.*", "**/*.node"};

    policy->learns = true;
    if (!policy->settings[SETTING_EXEC_SYSTEM].text)
        TRY(policy_set(policy, SETTING_EXEC_SYSTEM, "false", learning));
    VEC_EACH (scope, &run->scopes)
        TRY(watch_scope(policy, scope->path));
    /* A noexec mount would refuse these with no event. Allowed programs have one; libraries not. */
    ARRAY_EACH (folder, private)
        TRY(policy_add_rule(policy, (struct rule){RULE_EXEC_ALLOW, *folder, learning}));
    ARRAY_EACH (pattern, libraries)
        TRY(policy_add_rule(policy, (struct rule){RULE_DENY, *pattern, learning}));
    return 0;
}

int learning_policy_make(const struct policy *policy, const struct caller *caller,
                         struct live_run *run, struct policy *out)
{
    struct policy made;

    TRY(policy_copy(policy, &made));
    made.rules.count = 0;
    VEC_EACH (rule, &policy->rules)
        if (!rule_restricts(rule->kind))
            TRY(VEC_PUSH(made.arena, &made.rules, *rule));
    VEC_EACH (scope, &run->scopes)
        TRY(policy_add_rule(
            &made, (struct rule){scope->writable ? RULE_WRITE : RULE_READ, scope->path, learning}));
    TRY(find_credentials(&made, caller, run));
    TRY(policy_set(&made, SETTING_MODE, "audit", learning));
    TRY(policy_set(&made, SETTING_STRICT, "false", learning));
    if (run->watched)
        TRY(add_watchers(&made, run));

    /* Audit mode excuses no rule of the baseline's, and those come after all others. */
    VEC_EACH (rule, &policy->rules)
        if (rule_restricts(rule->kind))
            TRY(policy_add_rule(
                &made,
                (struct rule){rule->kind, rule->text, {LAYER_BASELINE, rule->origin.label}}));
    VEC_EACH (path, &run->credentials)
        TRY(policy_add_rule(
            &made, (struct rule){RULE_DENY, *path, {LAYER_BASELINE, "baseline:credentials"}}));
    *out = made;
    return 0;
}
