#include "policy/policy.h"

#include <ctype.h>
#include <limits.h>

#include "base/home_path.h"
#include "base/text.h"
#include "netrules/address.h"
#include "netrules/egress.h"
#include "netrules/secret_source.h"
#include "policy/values.h"

const char *rule_kind_key(enum rule_kind kind)
{
    static const char *const keys[] = {
        [RULE_READ] = "files.read",
        [RULE_WRITE] = "files.write",
        [RULE_READONLY] = "files.readonly",
        [RULE_DENY] = "files.deny",
        [RULE_HIDE] = "files.hide",
        [RULE_EXEC_ALLOW] = "exec.allow",
        [RULE_EXEC_DENY] = "exec.deny",
        [RULE_NET_ALLOW] = "net.allow",
        [RULE_NET_DENY] = "net.deny",
        [RULE_SYSTEM_PROGRAMS] = "baseline.programs",
        [RULE_SYSTEM_LIBRARIES] = "baseline.libraries",
        [RULE_SYSTEM_FILES] = "baseline.etc",
        [RULE_SYSTEM_DEVICES] = "baseline.devices",
        [RULE_PRIVATE] = "baseline.private",
    };

    return keys[kind];
}

const char *substrate_name(enum substrate_id id)
{
    static const char *const names[SUBSTRATE_COUNT] = {"native", "runc", "gvisor", "microvm"};

    return names[id];
}

/* A connection that is silent for an hour is closed, so a question must end well before that. */
static int parse_wait(const char *text, uint64_t *value)
{
    TRY(parse_duration(text, value));
    return *value > 30 * 60000ULL ? fail(EINVAL, "a question may wait for 30m at most") : 0;
}

static const struct {
    const char *key;
    int (*parse)(const char *text, uint64_t *value);
} settings[SETTING_COUNT] = {
    [SETTING_LEVEL] = {"level", parse_level},
    [SETTING_STRICT] = {"strict", parse_boolean},
    [SETTING_MODE] = {"mode", parse_mode},
    [SETTING_ASK] = {"ask", parse_boolean},
    [SETTING_SUBSTRATE] = {"substrate", parse_substrate},
    [SETTING_IMAGE] = {"image", parse_image},
    [SETTING_SNAPSHOT] = {"snapshot", parse_snapshot},
    [SETTING_WRITABLE_ROOT] = {"writable_root", parse_boolean},
    [SETTING_AS_ROOT] = {"as_root", parse_boolean},
    [SETTING_HOME] = {"home", parse_home},
    [SETTING_PROTECT_SETTINGS] = {"protect_settings", parse_boolean},
    [SETTING_EXEC_SYSTEM] = {"exec.system", parse_boolean},
    [SETTING_EXEC_WRITABLE] = {"baseline.writable_programs", parse_boolean},
    [SETTING_MEMORY] = {"limits.memory", parse_memory},
    [SETTING_CPUS] = {"limits.cpus", parse_cpus},
    [SETTING_PIDS] = {"limits.pids", parse_pids},
    [SETTING_DISK] = {"limits.disk", parse_disk},
    [SETTING_TIMEOUT] = {"limits.timeout", parse_duration},
    [SETTING_UPLOAD] = {"limits.upload", parse_size},
    [SETTING_WAIT] = {"limits.ask", parse_wait},
    [SETTING_GIT] = {"preset.git", parse_boolean},
    [SETTING_PROJECT] = {"preset.project", parse_boolean},
};

const char *setting_key(enum setting_id id)
{
    return settings[id].key;
}

int policy_set(struct policy *policy, enum setting_id id, const char *text, struct origin origin)
{
    uint64_t value;

    TRY(settings[id].parse(text, &value));
    if (origin.layer >= policy->settings[id].origin.layer)
        policy->settings[id] = (struct setting){value, text, origin};
    return 0;
}

int policy_add_variable(struct policy *policy, struct variable variable)
{
    if (!*variable.name || strpbrk(variable.name, "= \t\r\n"))
        return fail(EINVAL, "'%s' is not a variable's name", variable.name);
    struct variable *old = (struct variable *)policy_variable(policy, variable.name);

    if (old && variable.origin.layer >= old->origin.layer)
        *old = variable;
    if (old)
        return 0;
    if (policy->variables.count == POLICY_RULES_MAX)
        return fail(E2BIG, "a policy may set at most %d variables", POLICY_RULES_MAX);
    TRY(VEC_PUSH(policy->arena, &policy->variables, variable));
    TRY(name_index_add(policy->arena, &policy->variable_names, blob_of(variable.name)));
    return 0;
}

const struct variable *policy_variable(const struct policy *policy, const char *name)
{
    int place = name_index_find(&policy->variable_names, blob_of(name));

    return place < 0 ? NULL : &policy->variables.at[place];
}

static int count_written(struct policy *policy)
{
    if (policy->written_rules++ == POLICY_RULES_MAX)
        return fail(E2BIG, "a policy may have at most %d rules", POLICY_RULES_MAX);
    return 0;
}

bool policy_supplies(const struct policy *policy, const struct supplied_file *file)
{
    VEC_EACH (own, &policy->supplied)
        if (text_is(own->path, file->path) && !own->content == !file->content &&
            text_is(own->content ?: "", file->content ?: ""))
            return true;
    return false;
}

int policy_supply(struct policy *policy, struct supplied_file file)
{
    TRY(home_path_parse(policy->arena, file.path, &(struct home_path){0}));
    if (policy_supplies(policy, &file))
        return 0;
    VEC_EACH (old, &policy->supplied)
        if (old->content && file.content && text_is(old->path, file.path))
            return fail(EINVAL, "%s is created with another text at %s", file.path,
                        old->origin.label);
    if (policy->supplied.count == POLICY_SUPPLIED_MAX)
        return fail(E2BIG, "a policy may import and create at most %d files", POLICY_SUPPLIED_MAX);
    return VEC_PUSH(policy->arena, &policy->supplied, file);
}

static int check_secret(struct policy *policy, const struct secret_rule *secret)
{
    if (!secret->from || secret->to.count == 0)
        return fail(EINVAL, "it needs 'from' and 'to', as in {from: env:%s, to: [api.example.com]}",
                    secret->name);
    TRY(secret_source_parse(policy->arena, secret->from, &(struct secret_source){0}));
    if (secret->header)
        TRY(secret_header_check(secret->header));
    if (secret->query)
        TRY(secret_query_check(secret->query));
    VEC_EACH (host, &secret->to) {
        TRY(egress_check_secret_host(*host));
        TRY(count_written(policy));
    }
    return 0;
}

bool secret_rules_agree(const struct secret_rule *one, const struct secret_rule *other)
{
    return text_is(one->from, other->from) && text_is(one->header ?: "", other->header ?: "") &&
           text_is(one->query ?: "", other->query ?: "");
}

static void take_source(struct secret_rule *secret, const struct secret_rule *other)
{
    secret->from = other->from;
    secret->header = secret->header ?: other->header;
    secret->query = secret->query ?: other->query;
}

/* --secret NAME@HOST means the variable NAME, or else the policy's login of that name. */
static bool names_login(const struct secret_rule *flag, const struct secret_rule *other)
{
    return flag->origin.layer == LAYER_FLAG && text_after(other->from, LOGIN_PREFIX) &&
           text_is(text_after(flag->from, "env:") ?: "", flag->name);
}

const struct secret_rule *policy_secret(const struct policy *policy, const char *name)
{
    VEC_EACH (secret, &policy->secrets)
        if (text_is(secret->name, name))
            return secret;
    return NULL;
}

int policy_add_secret(struct policy *policy, struct secret_rule secret)
{
    TRY(secret_name_check(secret.name));
    /* Without a source, it adds to the secret of that name. */
    const struct secret_rule *known = secret.from ? NULL : policy_secret(policy, secret.name);
    if (known)
        take_source(&secret, known);
    int result = check_secret(policy, &secret);

    if (result < 0)
        return fail_within(result, "secret %s", secret.name);
    VEC_EACH (old, &policy->secrets) {
        if (!text_is(old->name, secret.name))
            continue;
        if (names_login(old, &secret))
            take_source(old, &secret);
        if (names_login(&secret, old))
            take_source(&secret, old);
        /* Joining them would send one source's value to the other's hosts. */
        if (!secret_rules_agree(old, &secret))
            return fail(EINVAL, "secret %s has another source, header or query at %s", secret.name,
                        old->origin.label);
        VEC_EACH (host, &secret.to)
            TRY(VEC_PUSH(policy->arena, &old->to, *host));
        old->only |= secret.only;
        old->amended |= secret.origin.layer != LAYER_PRESET;
        return 0;
    }
    if (policy->secrets.count == SECRETS_MAX)
        return fail(E2BIG, "a policy may have at most %d secrets", SECRETS_MAX);
    return VEC_PUSH(policy->arena, &policy->secrets, secret);
}

int policy_publish(struct policy *policy, const char *text, const char *label)
{
    struct publication publication = {.label = label};

    TRY(publication_parse(text, &publication));
    if (policy->published.count == PUBLISHED_MAX)
        return fail(E2BIG, "at most %d ports can be published", PUBLISHED_MAX);
    return VEC_PUSH(policy->arena, &policy->published, publication);
}

#define COPY_LIST(list)                                                                            \
    memset(&copy.list, 0, sizeof(copy.list));                                                      \
    VEC_EACH (item, &policy->list)                                                                 \
    TRY(VEC_PUSH(copy.arena, &copy.list, *item))

int policy_copy(const struct policy *policy, struct policy *out)
{
    struct policy copy = *policy;

    COPY_LIST(rules);
    COPY_LIST(secrets);
    COPY_LIST(supplied);
    memset(&copy.variables, 0, sizeof(copy.variables));
    copy.variable_names = (struct name_index){0};
    VEC_EACH (variable, &policy->variables)
        TRY(policy_add_variable(&copy, *variable));
    *out = copy;
    return 0;
}

bool policy_needs_gateway(const struct policy *policy)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->kind == RULE_NET_ALLOW)
            return true;
    return policy_audits(policy) || policy_asks(policy) || policy->secrets.count > 0 ||
           policy->published.count > 0;
}

/* Refuses spellings that would be taken literally, and so protect or grant nothing. */
static int check_path(const char *text)
{
    size_t length = strlen(text);
    const char *brace = strchr(text, '{'), *comma = brace ? strchr(brace, ',') : NULL;

    if (length == 0)
        return fail(EINVAL, "the path is empty");
    if (length >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    if (isspace((unsigned char)text[0]) || isspace((unsigned char)text[length - 1]) ||
        text_after(text, "\u00a0") || text_ends_with(text, "\u00a0"))
        return fail(EINVAL, "'%s' starts or ends with white space", text);
    if (text[0] == '~' && text[1] && text[1] != '/')
        return fail(EINVAL, "'%s': only ~ and ~/ stand for a home folder", text);
    if (text[0] == '$')
        return fail(EINVAL, "'%s': variables are not expanded; use ~ or a full path", text);
    if (text_after(text, "“") || text_after(text, "‘"))
        return fail(EINVAL, "%s is in curly quotes; use straight ones", text);
    if (strstr(text, ", *") || strstr(text, ", .") || strstr(text, ", /") || strstr(text, ", ~"))
        return fail(EINVAL, "'%s' looks like several paths; list them as [a, b]", text);
    if (text[0] == '!')
        return fail(EINVAL, "'%s': a rule cannot be negated; use deny or readonly", text);
    if (strstr(text, "://"))
        return fail(EINVAL, "'%s' is a URL, where a path is needed", text);
    if (strchr(text, '\\') && !strchr(text, '/'))
        return fail(EINVAL, "'%s': write paths with forward slashes", text);
    if ((comma && strchr(comma, '}')) || (strchr(text, '*') && strpbrk(text, "?[")))
        return fail(EINVAL, "'%s': the only wildcards are * and **; write a rule for each", text);
    return 0;
}

static enum section section_of(enum rule_kind kind)
{
    if (rule_is_net(kind))
        return SECTION_NET;
    return kind == RULE_EXEC_ALLOW || kind == RULE_EXEC_DENY ? SECTION_EXEC : SECTION_FILES;
}

void policy_note_list(struct policy *policy, enum rule_kind kind)
{
    policy->sections |= section_of(kind) | (kind == RULE_READ ? SECTION_READ : 0) |
                        (kind == RULE_WRITE ? SECTION_WRITE : 0) |
                        (kind == RULE_EXEC_ALLOW ? SECTION_EXEC_ALLOW : 0);
}

int policy_add_rule(struct policy *policy, struct rule rule)
{
    struct address_rule address;

    if (rule_is_net(rule.kind) && host_rule_is(rule.text))
        TRY(host_rule_parse(rule.text, &(struct host_rule){0}));
    else if (rule_is_net(rule.kind))
        TRY(address_rule_parse(rule.text, rule.kind == RULE_NET_ALLOW, &address));
    else if (rule.origin.layer != LAYER_BASELINE)
        TRY(check_path(rule.text));
    if (rule.origin.layer != LAYER_BASELINE)
        TRY(count_written(policy));
    /* A preset only adds. In a container, a list of its own would take away all else. */
    if (rule.origin.layer > LAYER_PRESET)
        policy_note_list(policy, rule.kind);
    TRY(VEC_PUSH(policy->arena, &policy->rules, rule));
    return policy_rule_number(policy, &policy->rules.at[policy->rules.count - 1]);
}

const struct rule *policy_rule(const struct policy *policy, unsigned number)
{
    if (number < BLY_RULE_FIRST || number - BLY_RULE_FIRST >= policy->rules.count)
        return NULL;
    return &policy->rules.at[number - BLY_RULE_FIRST];
}

uint16_t policy_first_baseline_rule(const struct policy *policy)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->origin.layer == LAYER_BASELINE)
            return policy_rule_number(policy, rule);
    return BLY_RULE_FIRST;
}
