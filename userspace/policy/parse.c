#include "policy/parse.h"

#include "base/json.h"
#include "base/text.h"
#include "netrules/login_source.h"
#include "policy/document.h"
#include "policy/preset.h"
#include "policy/values.h"

struct parser {
    struct policy *policy;
    const char *name;
    enum layer layer;
    strings *uses;
    struct secret_rule *secret; /* the one that is being read */
};

struct key;
typedef int key_reader(struct parser *parser, const struct key *key,
                       const struct document_node *value);

struct key {
    const char *path; /* "files.read" */
    key_reader *read;
    int id;
};

static int at(const struct parser *parser, const struct document_node *node, int result)
{
    if (result >= 0)
        return 0;
    return fail_within(result, "%s:%u:%u", parser->name, node->line, node->column);
}

static int make_origin(const struct parser *parser, const struct key *key,
                       const struct document_node *node, struct origin *out)
{
    const char *dot = strchr(key->path, '.');
    struct arena *arena = parser->policy->arena;

    out->layer = parser->layer;
    if (parser->layer == LAYER_BASELINE)
        NEED(out->label = arena_printf(arena, "baseline:%s", dot ? dot + 1 : key->path));
    else
        NEED(out->label = arena_printf(arena, "%s:%u", parser->name, node->line));
    return 0;
}

static int need_text(const struct parser *parser, const struct key *key,
                     const struct document_node *node)
{
    if (node->type == NODE_TEXT)
        return 0;
    if (node->type != NODE_NULL)
        return at(parser, node,
                  fail(EINVAL, "%s needs a plain value here; quote one that holds [, { or \": \"",
                       key->path));
    if (text_is(node->text, "~"))
        return at(parser, node,
                  fail(EINVAL, "to YAML a bare ~ is no value; for the home folder write \"~\""));
    return at(parser, node, fail(EINVAL, "%s has no value here", key->path));
}

/* A list may be written as one value, or as nothing at all. */
static int read_each(struct parser *parser, const struct key *key,
                     const struct document_node *value, key_reader *read)
{
    if (value->type == NODE_NULL && !text_is(value->text, "~"))
        return 0;
    for (const struct document_node *item = value->type == NODE_LIST ? value->first : value; item;
         item = item->next) {
        TRY(need_text(parser, key, item));
        TRY(at(parser, item, read(parser, key, item)));
    }
    return 0;
}

static int read_rule(struct parser *parser, const struct key *key, const struct document_node *item)
{
    struct rule rule = {.kind = key->id, .text = item->text};

    TRY(make_origin(parser, key, item, &rule.origin));
    return policy_add_rule(parser->policy, rule);
}

static int read_rules(struct parser *parser, const struct key *key,
                      const struct document_node *value)
{
    if (parser->layer > LAYER_PRESET)
        policy_note_list(parser->policy, key->id);
    /* Where ~ cannot be a path, or could only grant, it is YAML's null: an empty list. */
    if (value->type == NODE_NULL && !rule_restricts(key->id))
        return 0;
    return read_each(parser, key, value, read_rule);
}

static int read_use(struct parser *parser, const struct key *key, const struct document_node *item)
{
    (void)key;
    if (preset_is_name(item->text))
        return policy_use_preset(parser->policy, item->text);
    return VEC_PUSH(parser->policy->arena, parser->uses, item->text);
}

static int read_uses(struct parser *parser, const struct key *key,
                     const struct document_node *value)
{
    return read_each(parser, key, value, read_use);
}

static int read_setting(struct parser *parser, const struct key *key,
                        const struct document_node *value)
{
    struct origin origin;

    TRY(need_text(parser, key, value));
    TRY(make_origin(parser, key, value, &origin));
    return at(parser, value, policy_set(parser->policy, key->id, value->text, origin));
}

static int read_version(struct parser *parser, const struct key *key,
                        const struct document_node *value)
{
    TRY(need_text(parser, key, value));
    if (text_is(value->text, "1") || text_is(value->text, "1.0"))
        return 0;
    return at(
        parser, value,
        fail(ENOTSUP, "policy version '%s' is unknown; this release reads version 1", value->text));
}

/* It tells an editor where the schema is, and means nothing here. */
static int read_schema(struct parser *parser, const struct key *key,
                       const struct document_node *value)
{
    return need_text(parser, key, value);
}

static int read_env(struct parser *parser, const struct key *key, const struct document_node *value)
{
    if (value->type != NODE_MAP && value->type != NODE_NULL)
        return at(parser, value, fail(EINVAL, "env needs names and values, as in {TZ: UTC}"));
    for (const struct document_node *name = value->first; name; name = name->next) {
        struct variable variable = {.name = name->text};

        if (name->value->type != NODE_NULL) {
            TRY(need_text(parser, key, name->value));
            variable.value = name->value->text;
        }
        TRY(make_origin(parser, key, name, &variable.origin));
        TRY(at(parser, name, policy_add_variable(parser->policy, variable)));
    }
    return 0;
}

static int read_import(struct parser *parser, const struct key *key,
                       const struct document_node *item)
{
    struct supplied_file file = {.path = item->text};

    TRY(make_origin(parser, key, item, &file.origin));
    return policy_supply(parser->policy, file);
}

static int read_imports(struct parser *parser, const struct key *key,
                        const struct document_node *value)
{
    return read_each(parser, key, value, read_import);
}

static int read_created(struct parser *parser, const struct key *key,
                        const struct document_node *value)
{
    if (value->type != NODE_MAP && value->type != NODE_NULL)
        return at(parser, value,
                  fail(EINVAL, KEY_CREATE " needs paths and texts, as in {/etc/app.conf: quiet}"));
    for (const struct document_node *path = value->first; path; path = path->next) {
        struct supplied_file file = {.path = path->text, .content = path->value->text};

        TRY(need_text(parser, key, path->value));
        TRY(make_origin(parser, key, path, &file.origin));
        TRY(at(parser, path, policy_supply(parser->policy, file)));
    }
    return 0;
}

/* As one text, a login is compared, printed and passed on like any other source. */
static int read_login(struct parser *parser, const struct document_node *value)
{
    json_auto_t *keys = document_to_json(value);
    SCOPED_FREE char *text = keys ? json_dumps(keys, JSON_COMPACT | JSON_SORT_KEYS) : NULL;

    NEED(text);
    NEED(parser->secret->from = arena_printf(parser->policy->arena, LOGIN_PREFIX "%s", text));
    return 0;
}

static int read_secret_host(struct parser *parser, const struct key *key,
                            const struct document_node *item)
{
    (void)key;
    return VEC_PUSH(parser->policy->arena, &parser->secret->to, item->text);
}

static int read_secret_only(struct parser *parser, const struct key *key,
                            const struct document_node *value)
{
    uint64_t only = 0;

    TRY(need_text(parser, key, value));
    TRY(at(parser, value, parse_boolean(value->text, &only)));
    parser->secret->only = only;
    return 0;
}

static int read_secret_key(struct parser *parser, const struct document_node *written)
{
    static const char *const names[] = {"from", "to", "header", "query", "only"};
    const struct key key = {.path = written->text};
    struct spelling spelling = {.typed = written->text};
    const char **text = text_is(key.path, "from")     ? &parser->secret->from
                        : text_is(key.path, "header") ? &parser->secret->header
                        : text_is(key.path, "query")  ? &parser->secret->query
                                                      : NULL;

    if (text_is(key.path, "to"))
        return read_each(parser, &key, written->value, read_secret_host);
    if (text_is(key.path, "only"))
        return read_secret_only(parser, &key, written->value);
    if (text_is(key.path, "from") && written->value->type == NODE_MAP)
        return read_login(parser, written->value);
    if (text) {
        TRY(need_text(parser, &key, written->value));
        *text = written->value->text;
        return 0;
    }
    ARRAY_EACH (name, names)
        spelling_offer(&spelling, *name);
    return at(parser, written,
              fail(EINVAL, "unknown key '%s' in a secret; did you mean '%s'?", written->text,
                   spelling.nearest));
}

static int read_secrets(struct parser *parser, const struct key *key,
                        const struct document_node *value)
{
    if (value->type != NODE_MAP && value->type != NODE_NULL)
        return at(parser, value, fail(EINVAL, "secrets needs names, each with 'from' and 'to'"));
    for (const struct document_node *name = value->first; name; name = name->next) {
        struct secret_rule secret = {.name = name->text};
        struct parser inner = *parser;

        inner.secret = &secret;
        for (const struct document_node *written =
                 name->value->type == NODE_MAP ? name->value->first : NULL;
             written; written = written->next)
            TRY(read_secret_key(&inner, written));
        TRY(make_origin(parser, key, name, &secret.origin));
        TRY(at(parser, name, policy_add_secret(parser->policy, secret)));
    }
    return 0;
}

#define TEST_FORM "a test is 'allow' or 'deny' with a question, as in '- deny: read ./.env'"

static int read_question(struct parser *parser, const struct key *key,
                         const struct document_node *item)
{
    struct policy_test test = {.allows = key->id, .text = item->text};

    if (parser->policy->tests.count == POLICY_RULES_MAX)
        return fail(E2BIG, "a policy may have at most %d tests", POLICY_RULES_MAX);
    TRY(question_parse(item->text, &test.question));
    TRY(make_origin(parser, key, item, &test.origin));
    return VEC_PUSH(parser->policy->arena, &parser->policy->tests, test);
}

static int read_test(struct parser *parser, const struct document_node *test)
{
    if (test->type != NODE_MAP || !test->first)
        return at(parser, test, fail(EINVAL, TEST_FORM));
    for (const struct document_node *verdict = test->first; verdict; verdict = verdict->next) {
        const struct key key = {.path = verdict->text, .id = text_is(verdict->text, "allow")};

        if (!text_has_word("allow deny", ' ', key.path) || verdict->value->type == NODE_NULL)
            return at(parser, verdict, fail(EINVAL, TEST_FORM));
        TRY(read_each(parser, &key, verdict->value, read_question));
    }
    return 0;
}

static int read_tests(struct parser *parser, const struct key *key,
                      const struct document_node *value)
{
    (void)key;
    if (value->type == NODE_NULL)
        return 0;
    for (const struct document_node *test = value->type == NODE_LIST ? value->first : value; test;
         test = test->next)
        TRY(read_test(parser, test));
    return 0;
}

static key_reader read_section;

typedef VEC(struct key) key_list;

static int list_keys(struct arena *arena, key_list *keys)
{
    static const struct key fixed[] = {
        {"version", read_version, 0},
        {"use", read_uses, 0},
        {"files", read_section, SECTION_FILES},
        {"exec", read_section, SECTION_EXEC},
        {"net", read_section, SECTION_NET},
        {"limits", read_section, 0},
        {"baseline", read_section, 0},
        {"env", read_env, 0},
        {"secrets", read_secrets, 0},
        {"tests", read_tests, 0},
        {"preset", read_section, 0},
        {"$schema", read_schema, 0},
    };

    ARRAY_EACH (key, fixed)
        TRY(VEC_PUSH(arena, keys, *key));
    for (int kind = 0; kind < RULE_PRIVATE; kind++)
        TRY(VEC_PUSH(arena, keys, (struct key){rule_kind_key(kind), read_rules, kind}));
    TRY(VEC_PUSH(arena, keys, (struct key){KEY_IMPORT, read_imports, 0}));
    TRY(VEC_PUSH(arena, keys, (struct key){KEY_CREATE, read_created, 0}));
    for (int id = 0; id < SETTING_COUNT; id++)
        TRY(VEC_PUSH(arena, keys, (struct key){setting_key(id), read_setting, id}));
    return 0;
}

/* A key's own name if it belongs directly to `section`, else null. */
static const char *name_in(const char *section, const char *path)
{
    const char *name = text_after(path, section);

    if (name && *section)
        name = text_after(name, ".");
    return name && !strchr(name, '.') ? name : NULL;
}

/* Some keys are only for bailey's own files. */
static bool may_use(const struct parser *parser, const struct key *key)
{
    if (text_after(key->path, "baseline"))
        return parser->layer == LAYER_BASELINE;
    return !text_after(key->path, "preset") || parser->layer == LAYER_PRESET;
}

static int read_key(struct parser *parser, const key_list *keys, const char *section,
                    const struct document_node *written)
{
    struct spelling spelling = {.typed = written->text};
    const char *elsewhere = NULL;
    char known[256] = "";
    size_t used = 0;

    VEC_EACH (key, keys) {
        const char *name = name_in(section, key->path), *dot = strchr(key->path, '.');

        if (!may_use(parser, key))
            continue;
        if (name && text_is(name, written->text))
            return key->read(parser, key, written->value);
        if (name && used < sizeof(known))
            used += snprintf(known + used, sizeof(known) - used, "%s%s", used ? ", " : "", name);
        if (name)
            spelling_offer(&spelling, name);
        else if (!elsewhere && text_is(dot ? dot + 1 : key->path, written->text))
            elsewhere = key->path;
    }
    return at(parser, written,
              fail(EINVAL, "unknown key '%s'%s%s; did you mean '%s'? The keys there are %s",
                   written->text, *section ? " in " : "", section,
                   elsewhere ? elsewhere : spelling.nearest, known));
}

static int read_section(struct parser *parser, const struct key *key,
                        const struct document_node *value)
{
    SCOPED_ARENA scratch = {0};
    key_list keys = {0};

    if (value->type != NODE_MAP && value->type != NODE_NULL)
        return at(parser, value,
                  fail(EINVAL, "%s needs keys, each followed by a colon and a space",
                       *key->path ? key->path : "a policy"));
    if (parser->layer > LAYER_PRESET)
        parser->policy->sections |= key->id;
    TRY(list_keys(&scratch, &keys));
    for (const struct document_node *written = value->first; written; written = written->next)
        TRY(read_key(parser, &keys, key->path, written));
    return 0;
}

int policy_parse(struct policy *policy, const char *name, struct blob text, enum layer layer,
                 strings *uses)
{
    struct parser parser = {policy, name, layer, uses, NULL};
    struct document_node *root;

    TRY(document_parse(policy->arena, name, text, &root));
    if (root->type != NODE_TEXT && !root->first)
        return fail(EINVAL, "%s: the policy is empty; the least is 'version: 1'", name);
    return read_section(&parser, &(struct key){.path = ""}, root);
}
