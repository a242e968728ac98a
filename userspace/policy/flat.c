#include "policy/flat.h"

#include "base/json.h"
#include "base/text.h"
#include "policy/preset.h"

/* A policy file that was read, which the sandbox must not be able to change. */
#define KEY_LOADED "loaded"

/* These are lines of their own after their secret, so a reader that lacks one refuses the policy.
 */
#define KEY_ONLY "secrets.only"
#define KEY_QUERY "secrets.query"

static int append(json_t *lines, json_t *line, const char *label)
{
    if (json_array_append_new(lines, line) < 0)
        return fail(EILSEQ, "%s: it is not UTF-8", label);
    return 0;
}

static int add_line(json_t *lines, const char *key, const char *value, struct origin origin)
{
    if (origin.layer <= LAYER_BASELINE)
        return 0;
    return append(lines,
                  json_pack("{ss ss ss}", "key", key, "value", value, "origin", origin.label),
                  origin.label);
}

int policy_flatten(const struct policy *policy, json_t *lines)
{
    VEC_EACH (rule, &policy->rules)
        TRY(add_line(lines, rule_kind_key(rule->kind), rule->text, rule->origin));
    for (int id = 0; id < SETTING_COUNT; id++)
        TRY(add_line(lines, setting_key(id), policy->settings[id].text,
                     policy->settings[id].origin));
    VEC_EACH (variable, &policy->variables)
        TRY(append(lines,
                   json_pack("{ss ss ss* ss* ss}", "key", "env", "name", variable->name, "value",
                             variable->value, "source", variable->value ? NULL : "env", "origin",
                             variable->origin.label),
                   variable->origin.label));
    VEC_EACH (secret, &policy->secrets)
        VEC_EACH (host, &secret->to)
            TRY(append(lines,
                       json_pack("{ss ss ss ss ss* ss}", "key", "secrets", "name", secret->name,
                                 "value", *host, "source", secret->from, "header", secret->header,
                                 "origin", secret->origin.label),
                       secret->origin.label));
    VEC_EACH (secret, &policy->secrets)
        if (secret->only)
            TRY(add_line(lines, KEY_ONLY, secret->name, secret->origin));
    VEC_EACH (secret, &policy->secrets)
        if (secret->query)
            TRY(append(lines,
                       json_pack("{ss ss ss ss}", "key", KEY_QUERY, "name", secret->name, "value",
                                 secret->query, "origin", secret->origin.label),
                       secret->origin.label));
    VEC_EACH (file, &policy->supplied)
        TRY(append(lines,
                   json_pack("{ss ss ss* ss}", "key", file->content ? KEY_CREATE : KEY_IMPORT,
                             "name", file->path, "value", file->content, "origin",
                             file->origin.label),
                   file->origin.label));
    VEC_EACH (file, &policy->files)
        TRY(add_line(lines, KEY_LOADED, *file, (struct origin){LAYER_FILE, *file}));
    return 0;
}

struct policy_line {
    const char *key, *value, *name, *source, *header;
    struct origin origin;
    const char *query; /* of the secret that it names, from another line; or null */
};

static int join_only(struct policy *policy, const char *name)
{
    VEC_EACH (secret, &policy->secrets) {
        if (text_is(secret->name, name)) {
            secret->only = true;
            return 0;
        }
    }
    return fail(EINVAL, "it must name a secret of an earlier line");
}

static int check_query(const struct policy *policy, const struct policy_line *line)
{
    VEC_EACH (secret, &policy->secrets)
        if (text_is(secret->name, line->name) && secret->query &&
            text_is(secret->query, line->value))
            return 0;
    return fail(EINVAL, "it must name a secret of an earlier line, which has no other query");
}

static int join_line(struct policy *policy, const struct policy_line *line)
{
    struct spelling spelling = {.typed = line->key};

    for (int kind = 0; kind < RULE_SYSTEM_PROGRAMS; kind++) {
        if (text_is(line->key, rule_kind_key(kind)))
            return policy_add_rule(policy, (struct rule){kind, line->value, line->origin});
        spelling_offer(&spelling, rule_kind_key(kind));
    }
    for (int id = 0; id < SETTING_COUNT; id++) {
        if (text_after(setting_key(id), "baseline"))
            continue;
        if (text_is(line->key, setting_key(id)))
            return policy_set(policy, id, line->value, line->origin);
        spelling_offer(&spelling, setting_key(id));
    }
    if (text_is(line->key, "env"))
        return policy_add_variable(
            policy,
            (struct variable){line->name, *line->source ? NULL : line->value, line->origin});
    if (text_is(line->key, KEY_IMPORT))
        return policy_supply(policy, (struct supplied_file){line->name, NULL, line->origin});
    if (text_is(line->key, KEY_CREATE))
        return policy_supply(policy, (struct supplied_file){line->name, line->value, line->origin});
    if (text_is(line->key, KEY_LOADED))
        return VEC_PUSH(policy->arena, &policy->files, line->value);
    if (text_is(line->key, KEY_ONLY))
        return join_only(policy, line->value);
    if (text_is(line->key, KEY_QUERY))
        return check_query(policy, line);
    if (!text_is(line->key, "secrets"))
        return fail(EINVAL, "unknown key '%s'; did you mean '%s'?", line->key, spelling.nearest);
    struct secret_rule secret = {.name = line->name,
                                 .from = line->source,
                                 .header = *line->header ? line->header : NULL,
                                 .query = line->query,
                                 .origin = line->origin};
    TRY(VEC_PUSH(policy->arena, &secret.to, line->value));
    return policy_add_secret(policy, secret);
}

static const char *copy(struct arena *arena, const json_t *json, const char *key)
{
    return arena_strdup(arena, json_member(json, key) ?: "");
}

static int unflatten_line(struct policy *policy, const json_t *line, const json_t *queries)
{
    struct arena *arena = policy->arena;
    struct policy_line read = {copy(arena, line, "key"),
                               copy(arena, line, "value"),
                               copy(arena, line, "name"),
                               copy(arena, line, "source"),
                               copy(arena, line, "header"),
                               {LAYER_FLAG, copy(arena, line, "origin")},
                               NULL};

    NEED(read.key && read.value && read.name && read.source && read.header && read.origin.label);
    if (json_object_get(queries, read.name))
        NEED(read.query = copy(arena, json_object_get(queries, read.name), "value"));
    if (!*read.origin.label)
        NEED(read.origin.label =
                 arena_printf(arena, "%s %s", read.key, *read.name ? read.name : read.value));
    /* A forged preset label is harmless: the line is still checked, and can only grant less. */
    if (text_after(read.origin.label, PRESET_LABEL))
        read.origin.layer = LAYER_PRESET;
    int result = join_line(policy, &read);
    return result < 0 ? fail_within(result, "%s", read.origin.label) : 0;
}

int policy_unflatten(struct policy *policy, const json_t *lines)
{
    json_auto_t *queries = json_object();

    /* A secret needs its query as it is added, to be compared with one that the policy has. */
    NEED(queries);
    JSON_EACH (line, lines)
        if (text_is(json_member(line, "key") ?: "", KEY_QUERY))
            NEED(json_object_set(queries, json_member(line, "name") ?: "", line) == 0);
    JSON_EACH (line, lines)
        TRY(unflatten_line(policy, line, queries));
    return 0;
}
