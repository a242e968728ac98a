#include "policy/document.h"

#include <search.h>
#include <yaml.h>

#include "base/text.h"
#include "policy/json_events.h"
#include "policy/policy.h"

#define QUOTE_HINT "a value that starts with * must be in quotes, as in \"**/.env\""

struct reader {
    struct arena *arena;
    const char *name;
    struct blob text;
    struct json_events json; /* in place of the parser, if the text is JSON */
    yaml_parser_t parser;
    yaml_event_t event;
};

static int refuse(const struct reader *reader, yaml_mark_t mark, const char *reason)
{
    return fail(EINVAL, "%s:%zu:%zu: %s", reader->name, mark.line + 1, mark.column + 1, reason);
}

/* libyaml only says what it expected. These hints name common mistakes of pasting or habit. */
static const char *likely_cause(const struct reader *reader)
{
    static const struct {
        const char *sign, *cause;
    } causes[] = {
        {"```", "remove the ``` lines around the policy"},
        {"\u00a0", "the file holds a no-break space; use plain spaces"},
        {"\n\t", "YAML is indented with spaces, not tabs"},
        {"// ", "a comment starts with #, not //"},
    };

    ARRAY_EACH (one, causes)
        if (memmem(reader->text.data, reader->text.size, one->sign, strlen(one->sign)))
            return one->cause;
    return NULL;
}

static int advance(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;

    if (reader->json.at)
        return json_events_next(&reader->json, &reader->event);
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return 0;
    if (parser->error == YAML_MEMORY_ERROR)
        return fail(ENOMEM, "out of memory");
    if (parser->error == YAML_READER_ERROR)
        return fail(EINVAL, "%s: byte %zu: %s; save it as UTF-8", reader->name,
                    parser->problem_offset, parser->problem);
    if (parser->context && strstr(parser->context, "alias"))
        return refuse(reader, parser->context_mark, QUOTE_HINT);
    int result = refuse(reader, parser->problem_mark, parser->problem);
    const char *cause = likely_cause(reader);
    return cause ? fail(EINVAL, "%s; %s", error_message(), cause) : result;
}

static int read_scalar(struct reader *reader, struct document_node *node)
{
    const yaml_event_t *event = &reader->event;
    const char *text = (const char *)event->data.scalar.value;

    if (strlen(text) != event->data.scalar.length)
        return refuse(reader, event->start_mark, "a value cannot hold a NUL");
    if (event->data.scalar.tag)
        return refuse(reader, event->start_mark,
                      "YAML tags, which start with !, are not supported");
    NEED(node->text = arena_strdup(reader->arena, text));
    bool plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    node->type = plain && text_has_word(" ~ null Null NULL", ' ', text) ? NODE_NULL : NODE_TEXT;
    return 0;
}

static int read_node(struct reader *reader, unsigned depth, struct document_node **out);

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct document_node *)left)->text,
                  ((const struct document_node *)right)->text);
}

/* The keys of one map so far. A list of them would make a wide map take seconds. */
struct keys {
    void *tree;
    size_t count;
};

static void keep_node(void *node)
{
    (void)node;
}

static void keys_free(struct keys *keys)
{
    tdestroy(keys->tree, keep_node);
}

static int read_value(struct reader *reader, unsigned depth, struct keys *keys,
                      struct document_node *key)
{
    if (key->type != NODE_TEXT)
        return fail(EINVAL, "%s:%u:%u: a key must be a word", reader->name, key->line, key->column);
    struct document_node **first = tsearch(key, &keys->tree, compare_keys);
    NEED(first);
    if (*first != key)
        return fail(EINVAL, "%s:%u:%u: the key '%s' is repeated; it is also on line %u",
                    reader->name, key->line, key->column, key->text, (*first)->line);
    if (keys->count++ == POLICY_RULES_MAX)
        return fail(E2BIG, "%s:%u:%u: a map may have at most %d keys", reader->name, key->line,
                    key->column, POLICY_RULES_MAX);
    TRY(advance(reader));
    return read_node(reader, depth, &key->value);
}

static int read_children(struct reader *reader, unsigned depth, struct document_node *node)
{
    SCOPED(keys_free) struct keys keys = {0};

    if (depth > POLICY_NESTING_MAX)
        return refuse(reader, reader->event.start_mark, "nested deeper than the limit of 32");
    for (struct document_node **link = &node->first;; link = &(*link)->next) {
        TRY(advance(reader));
        if (reader->event.type == YAML_SEQUENCE_END_EVENT ||
            reader->event.type == YAML_MAPPING_END_EVENT)
            return 0;
        TRY(read_node(reader, depth, link));
        if (node->type == NODE_MAP)
            TRY(read_value(reader, depth, &keys, *link));
    }
}

/* Reads the node that starts at the current event. */
static int read_node(struct reader *reader, unsigned depth, struct document_node **out)
{
    struct document_node *node = arena_alloc(reader->arena, 1, sizeof(*node));

    NEED(*out = node);
    node->line = reader->event.start_mark.line + 1;
    node->column = reader->event.start_mark.column + 1;
    switch (reader->event.type) {
    case YAML_SCALAR_EVENT:
        return read_scalar(reader, node);
    case YAML_SEQUENCE_START_EVENT:
        node->type = NODE_LIST;
        return read_children(reader, depth + 1, node);
    case YAML_MAPPING_START_EVENT:
        node->type = NODE_MAP;
        return read_children(reader, depth + 1, node);
    default:
        return refuse(reader, reader->event.start_mark,
                      "YAML aliases are not supported; " QUOTE_HINT);
    }
}

static int read_stream(struct reader *reader, struct document_node **out)
{
    struct document_node *root = arena_alloc(reader->arena, 1, sizeof(*root)), *node;

    NEED(root);
    while (reader->event.type != YAML_STREAM_END_EVENT) {
        TRY(advance(reader));
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        yaml_mark_t start = reader->event.start_mark;
        TRY(advance(reader));
        TRY(read_node(reader, 0, &node));
        if (node->type != NODE_NULL && root->type != NODE_NULL)
            return refuse(reader, start, "a second document starts here; a policy has one");
        if (node->type != NODE_NULL)
            root = node;
    }
    *out = root;
    return 0;
}

int document_parse(struct arena *arena, const char *name, struct blob text,
                   struct document_node **out)
{
    struct reader reader = {.arena = arena, .name = name, .text = text};

    TRY(json_events_open(arena, text, &reader.json));
    if (reader.json.at) {
        TRY(advance(&reader));
        return read_node(&reader, 0, out);
    }
    NEED(yaml_parser_initialize(&reader.parser));
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.data, text.size);
    int result = read_stream(&reader, out);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return result;
}

json_t *document_to_json(const struct document_node *node)
{
    if (node->type == NODE_NULL || node->type == NODE_TEXT)
        return node->type == NODE_NULL ? json_null() : json_string_nocheck(node->text);
    json_auto_t *whole = node->type == NODE_MAP ? json_object() : json_array();

    for (const struct document_node *part = node->first; part; part = part->next)
        if ((node->type == NODE_MAP
                 ? json_object_set_new_nocheck(whole, part->text, document_to_json(part->value))
                 : json_array_append_new(whole, document_to_json(part))) < 0)
            return NULL;
    return TAKE(whole);
}
