#include "node/namespaces.h"

#include "base/text.h"
#include "node/assignment.h"
#include "policy/document.h"

#define NAMESPACE_LETTERS LOWER_CASE DIGITS "-"
#define NAMESPACE_SIZE_MAX 63

static int at(const struct document_node *node, int result)
{
    return result < 0 ? fail_within(result, NAMESPACES_FILE ":%u:%u", node->line, node->column) : 0;
}

static int check_policy(const json_t *config, const struct document_node *node)
{
    json_t *policies = json_object_get(config, "policies"), *policy;
    struct spelling spelling = {.typed = node->text};
    const char *name;

    if (node->type != NODE_TEXT)
        return fail(EINVAL, "this must be the name of a policy");
    if (json_object_get(policies, node->text))
        return 0;
    json_object_foreach (policies, name, policy)
        spelling_offer(&spelling, name);
    if (!spelling.nearest)
        return fail(ENOENT, "there is no policy '%s', and no other", node->text);
    return fail(ENOENT, "there is no policy '%s'; did you mean '%s'?", node->text,
                spelling.nearest);
}

static int read_choices(const json_t *config, const struct document_node *value, json_t *entry)
{
    json_t *list = json_array();

    NEED(json_object_set_new(entry, "choices", list) == 0);
    if (value->type == NODE_NULL)
        return 0;
    for (const struct document_node *item = value->type == NODE_LIST ? value->first : value; item;
         item = item->next) {
        TRY(at(item, check_policy(config, item)));
        NEED(json_array_append_new(list, json_string(item->text)) == 0);
    }
    return 0;
}

static int check_word(const struct document_node *key, const char *words)
{
    if (key->value->type == NODE_TEXT && text_has_word(words, '|', key->value->text))
        return 0;
    return at(key->value, fail(EINVAL, "%s must be %s", key->text, words));
}

static int read_key(const json_t *config, const struct document_node *key, json_t *entry)
{
    static const char *const keys[] = {"policy", "mode", "choices", "privileged"};
    struct spelling spelling = {.typed = key->text};

    ARRAY_EACH (known, keys)
        spelling_offer(&spelling, *known);
    if (!text_is(key->text, spelling.nearest))
        return at(
            key, fail(EINVAL, "unknown key '%s'; did you mean '%s'?", key->text, spelling.nearest));
    if (text_is(key->text, "choices"))
        return read_choices(config, key->value, entry);
    if (text_is(key->text, "policy"))
        TRY(at(key->value, check_policy(config, key->value)));
    else
        TRY(check_word(key, text_is(key->text, "mode") ? "audit|enforce" : "true|false"));
    json_t *value = text_is(key->text, "privileged")
                        ? json_boolean(text_is(key->value->text, "true"))
                        : json_string(key->value->text);
    NEED(json_object_set_new(entry, key->text, value) == 0);
    return 0;
}

static int check_namespace(const json_t *config, const struct document_node *key)
{
    size_t length = strspn(key->text, NAMESPACE_LETTERS);

    if (length == 0 || length > NAMESPACE_SIZE_MAX ||
        (key->text[length] && !text_is(key->text + length, "*")))
        return fail(EINVAL, "'%s' is not a namespace, or the start of one with * after it",
                    key->text);
    if (assignment_exempts(config, key->text))
        return fail(EPERM, "%s is exempt, so that a node always boots; it cannot be bound",
                    key->text);
    if (key->value->type != NODE_MAP)
        return fail(EINVAL, "write %s: {policy: NAME, mode: audit} or mode: enforce", key->text);
    return 0;
}

static int read_entry(const json_t *config, const struct document_node *namespace, json_t *all)
{
    TRY(at(namespace, check_namespace(config, namespace)));
    json_t *entry = json_object();
    NEED(json_object_set_new(all, namespace->text, entry) == 0);
    for (const struct document_node *key = namespace->value->first; key; key = key->next)
        TRY(read_key(config, key, entry));
    if (!json_object_get(entry, "policy") || !json_object_get(entry, "mode"))
        return at(namespace, fail(EINVAL, "%s needs both a policy and a mode", namespace->text));
    return 0;
}

int namespaces_parse(struct blob text, json_t *config)
{
    json_auto_t *all = json_object();
    SCOPED_ARENA arena = {0};
    struct document_node *top;

    NEED(all);
    TRY(document_parse(&arena, NAMESPACES_FILE, text, &top));
    /* A file that was emptied by mistake must not unbind the cluster. */
    if (top->type != NODE_MAP)
        return fail(EINVAL,
                    NAMESPACES_FILE ": it must map namespaces to policies; for none, write {}");
    for (const struct document_node *key = top->first; key; key = key->next)
        TRY(read_entry(config, key, all));
    NEED(json_object_set(config, "namespaces", all) == 0);
    return 0;
}
