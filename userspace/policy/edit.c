#include "policy/edit.h"

#include "base/json.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/parse.h"

#define BOM "\ufeff"
#define BLANKS " \t"
#define BREAKS "\r\n"
#define DEFAULT_STEP 2

/* One try at the edit. Text is copied from `at` to `out`, with the additions in between. */
struct edit {
    const char *start, *end, *at; /* the text has a NUL at its end, and none within */
    const char *newline, *rule;
    int step;      /* by which the file indents */
    bool in_front; /* the addition goes before its siblings, and not after them */
    char *out;
    size_t size;
    FILE *stream;
};

static const char *line_end(const char *at)
{
    return at + strcspn(at, BREAKS);
}

static const char *line_start(const struct edit *edit, const char *at)
{
    while (at > edit->start && !strchr(BREAKS, at[-1]))
        at--;
    return at;
}

static const char *place_of(const struct edit *edit, const struct document_node *node)
{
    const char *at = edit->start;

    for (unsigned line = 1; line < node->line; line++) {
        at = line_end(at);
        at += text_after(at, "\r\n") ? 2 : !!*at;
    }
    for (unsigned column = 1; column < node->column && *at; column++)
        for (at++; (*at & 0xc0) == 0x80; at++)
            continue;
    return at;
}

static bool is_one_of(const char *at, const char *characters)
{
    return *at && strchr(characters, *at);
}

static const char *scalar_end(const struct edit *edit, const struct document_node *node)
{
    const char *at = place_of(edit, node);
    char quote = *at;

    if (!is_one_of(at, "\"'"))
        return at + strnlen(at, strlen(node->text));
    for (at++; *at; at++) {
        if (quote == '"' ? *at == '\\' && at[1] : text_after(at, "''") != NULL)
            at++;
        else if (*at == quote)
            return at + 1;
    }
    return at;
}

static bool is_flow(const struct edit *edit, const struct document_node *node)
{
    return is_one_of(place_of(edit, node), "[{");
}

static const struct document_node *last_in(const struct document_node *node)
{
    const struct document_node *last = node->first;

    while (last && last->next)
        last = last->next;
    return last;
}

static const struct document_node *find_key(const struct document_node *map, const char *name)
{
    const struct document_node *key = map->first;

    while (key && !text_is(key->text, name))
        key = key->next;
    return key;
}

static void copy_to(struct edit *edit, const char *place)
{
    if (place <= edit->at)
        return;
    fwrite(edit->at, 1, place - edit->at, edit->stream);
    edit->at = place;
}

/* Copies the text before a null, and drops any spelling that it has. */
static void drop_null(struct edit *edit, const struct document_node *null)
{
    copy_to(edit, place_of(edit, null));
    edit->at += strnlen(edit->at, strlen(null->text));
}

static void put_line(struct edit *edit, int indent, const char *words)
{
    fprintf(edit->stream, "%s%*s%s", edit->newline, indent, "", words);
}

static void put_block_rule(struct edit *edit)
{
    const char *rule = edit->rule;
    bool plain = is_one_of(rule, LETTERS_AND_DIGITS) && strpbrk(rule, ".:") &&
                 !text_ends_with(rule, ":") && !rule[strspn(rule, LETTERS_AND_DIGITS ".:/_-")];

    fprintf(edit->stream, plain ? "%s" : "\"%s\"", rule);
}

static void put_block_allow(struct edit *edit, int indent)
{
    put_line(edit, indent, "allow:");
    put_line(edit, indent + edit->step, "- ");
    put_block_rule(edit);
}

/* After a comma, an item gets a line of its own if its neighbour at `place` has one. */
static void put_gap(struct edit *edit, const char *place)
{
    const char *line = line_start(edit, place);

    if (line + strspn(line, BLANKS) == place)
        fprintf(edit->stream, "%s%.*s", edit->newline, (int)(place - line), line);
    else
        fputc(' ', edit->stream);
}

static void add_to_block_list(struct edit *edit, const struct document_node *list)
{
    int indent = (int)list->column - 1;

    if (edit->in_front) {
        copy_to(edit, place_of(edit, list));
        fputs("- ", edit->stream);
        put_block_rule(edit);
        put_line(edit, indent, "");
        return;
    }
    copy_to(edit, line_end(scalar_end(edit, last_in(list))));
    put_line(edit, indent, "- ");
    put_block_rule(edit);
}

static void add_to_flow_list(struct edit *edit, const struct document_node *list)
{
    const struct document_node *last = last_in(list);

    if (!last || edit->in_front) {
        copy_to(edit, place_of(edit, list) + 1);
        fprintf(edit->stream, last ? "\"%s\", " : "\"%s\"", edit->rule);
        return;
    }
    const char *item = place_of(edit, last), *end = scalar_end(edit, last);
    const char *rest = end + strspn(end, BLANKS ",");
    bool has_comma = memchr(end, ',', rest - end);

    /* A comment after the last item stays with it. */
    if (*rest == '#') {
        copy_to(edit, end);
        fputs(has_comma ? "" : ",", edit->stream);
        copy_to(edit, line_end(rest));
        put_line(edit, (int)last->column - 1, "");
        fprintf(edit->stream, has_comma ? "\"%s\"," : "\"%s\"", edit->rule);
        return;
    }
    copy_to(edit, end);
    fputc(',', edit->stream);
    put_gap(edit, item);
    fprintf(edit->stream, "\"%s\"", edit->rule);
}

/* A list may be written as one value, or as nothing. */
static void add_to_value(struct edit *edit, const struct document_node *key, bool in_flow)
{
    const struct document_node *value = key->value;
    int indent = (int)key->column - 1 + edit->step;

    if (value->type != NODE_NULL) {
        copy_to(edit, place_of(edit, value));
        /* Within brackets a comma, as between methods, would divide a value that has no quotes. */
        const char *quote = is_one_of(edit->at, "\"'") ? "" : "\"";
        fprintf(edit->stream, "[%s", quote);
        copy_to(edit, scalar_end(edit, value));
        fprintf(edit->stream, "%s, \"%s\"]", quote, edit->rule);
        return;
    }
    drop_null(edit, value);
    if (in_flow) {
        fprintf(edit->stream, "%s[\"%s\"]", *value->text ? "" : " ", edit->rule);
    } else {
        copy_to(edit, line_end(edit->at));
        put_line(edit, indent, "- ");
        put_block_rule(edit);
    }
}

/* Keys get quotes, as JSON needs, if `model` has them. */
static void put_flow_allow(struct edit *edit, const struct document_node *model, bool in_net)
{
    const char *quote = *place_of(edit, model) == '"' ? "\"" : "";

    if (!in_net)
        fprintf(edit->stream, "%snet%s: {", quote, quote);
    fprintf(edit->stream, "%sallow%s: [\"%s\"]%s", quote, quote, edit->rule, in_net ? "" : "}");
}

/* `net` is the key whose value `map` is, or null for the whole policy. */
static void add_to_flow_map(struct edit *edit, const struct document_node *map,
                            const struct document_node *net)
{
    const struct document_node *last = last_in(map);

    /* Where a map's last value ends is not known, so the new key goes before the last one. */
    copy_to(edit, last ? place_of(edit, last) : place_of(edit, map) + 1);
    put_flow_allow(edit, last ?: net, net);
    if (!last)
        return;
    fputc(',', edit->stream);
    put_gap(edit, edit->at);
}

static void add_net(struct edit *edit, const struct document_node *root)
{
    int indent = (int)root->column - 1;
    const char *end = edit->end;

    if (edit->in_front) {
        copy_to(edit, place_of(edit, root));
        fputs("net:", edit->stream);
    } else {
        while (end > edit->start && strchr(BREAKS, end[-1]))
            end--;
        copy_to(edit, end);
        put_line(edit, indent, "net:");
    }
    put_block_allow(edit, indent + edit->step);
    if (edit->in_front)
        put_line(edit, indent, "");
}

static void add_allow(struct edit *edit, const struct document_node *net, bool in_flow)
{
    const struct document_node *value = net->value;

    if (value->type == NODE_MAP && in_flow) {
        add_to_flow_map(edit, value, net);
    } else if (value->type == NODE_MAP) {
        copy_to(edit, line_end(place_of(edit, net)));
        put_block_allow(edit, (int)value->first->column - 1);
    } else if (in_flow) {
        drop_null(edit, value);
        fputs(*value->text ? "{" : " {", edit->stream);
        put_flow_allow(edit, net, true);
        fputc('}', edit->stream);
    } else {
        drop_null(edit, value);
        copy_to(edit, line_end(edit->at));
        put_block_allow(edit, (int)net->column - 1 + edit->step);
    }
}

static void add_rule(struct edit *edit, const struct document_node *root)
{
    const struct document_node *net = find_key(root, "net");
    const struct document_node *allow = net ? find_key(net->value, "allow") : NULL;
    bool in_flow =
        is_flow(edit, root) || (net && net->value->type == NODE_MAP && is_flow(edit, net->value));

    if (!net && in_flow)
        add_to_flow_map(edit, root, NULL);
    else if (!net)
        add_net(edit, root);
    else if (!allow)
        add_allow(edit, net, in_flow);
    else if (allow->value->type != NODE_LIST)
        add_to_value(edit, allow, in_flow);
    else if (is_flow(edit, allow->value))
        add_to_flow_list(edit, allow->value);
    else
        add_to_block_list(edit, allow->value);
}

/* Gives the document a list at net.allow, with the items that it had, and returns that list. */
static json_t *make_allow_list(json_t *root)
{
    if (!json_is_object(json_object_get(root, "net")))
        json_object_set_new(root, "net", json_object());
    json_t *net = json_object_get(root, "net"), *allow = json_object_get(net, "allow");

    if (!json_is_array(allow) &&
        json_object_set_new(net, "allow", json_pack("[O*]", json_is_string(allow) ? allow : NULL)) <
            0)
        return NULL;
    return json_object_get(net, "allow");
}

/* Returns 1 if `text` is the old document with the rule added, at either end of its list. */
static int means_addition(struct arena *arena, const struct document_node *old, struct blob text,
                          const char *rule)
{
    struct document_node *root;
    int result = document_parse(arena, "edit", text, &root);

    if (result < 0)
        return result == -ENOMEM ? result : 0;
    json_auto_t *actual = document_to_json(root);
    for (int first = 0; first < 2; first++) {
        json_auto_t *expected = document_to_json(old);
        json_t *list = make_allow_list(expected);

        NEED(actual && json_array_insert_new(list, first ? 0 : json_array_size(list),
                                             json_string(rule)) == 0);
        if (json_equal(actual, expected))
            return 1;
    }
    return 0;
}

static int find_step(const struct document_node *root)
{
    for (const struct document_node *key = root->first; key; key = key->next)
        if (key->value->type == NODE_MAP && key->value->line > key->line &&
            key->value->column > key->column)
            return (int)(key->value->column - key->column);
    return DEFAULT_STEP;
}

static int try_edit(struct arena *arena, struct blob text, const struct document_node *root,
                    struct edit edit, struct blob *out)
{
    const char *first_break = line_end(text.data);

    edit.at = text.data;
    edit.start = text_after(text.data, BOM) ?: text.data;
    edit.end = text.data + text.size;
    edit.newline = *first_break != '\r' ? "\n" : first_break[1] == '\n' ? "\r\n" : "\r";
    edit.step = find_step(root);
    NEED(edit.stream = open_memstream(&edit.out, &edit.size));
    add_rule(&edit, root);
    copy_to(&edit, edit.end);
    bool failed = ferror(edit.stream);
    failed |= fclose(edit.stream) != 0;
    SCOPED_FREE char *written = edit.out;
    NEED(!failed && written);
    *out = (struct blob){arena_strndup(arena, written, edit.size), edit.size};
    NEED(out->data);
    return out->size < text.size ? 0 : means_addition(arena, root, *out, edit.rule);
}

static int parse(struct arena *arena, const char *name, struct blob text)
{
    return policy_parse(&(struct policy){.arena = arena}, name, text, LAYER_FILE, &(strings){0});
}

static bool has_rule(const struct document_node *root, const char *rule)
{
    const struct document_node *net = find_key(root, "net");
    const struct document_node *allow = net ? find_key(net->value, "allow") : NULL;

    return allow && (allow->value->type == NODE_LIST ? find_key(allow->value, rule) != NULL
                                                     : text_is(allow->value->text, rule));
}

int policy_text_allow(struct arena *arena, const char *name, struct blob text, const char *rule,
                      struct blob *out)
{
    struct document_node *root;

    TRY(parse(arena, name, text));
    if (memchr(text.data, '\0', text.size))
        return fail(EILSEQ, "%s is saved as UTF-16; save it as UTF-8", name);
    NEED(text.data = arena_strndup(arena, text.data, text.size));
    TRY(document_parse(arena, name, text, &root));
    if (has_rule(root, rule)) {
        *out = text;
        return 0;
    }
    for (int in_front = 0; in_front < 2; in_front++) {
        struct blob edited;
        int sound =
            try_edit(arena, text, root, (struct edit){.rule = rule, .in_front = in_front}, &edited);

        TRY(sound);
        if (!sound)
            continue;
        if (edited.size > POLICY_BYTES_MAX)
            return fail(EFBIG, "%s would pass the limit on a policy's size", name);
        TRY(parse(arena, name, edited));
        *out = edited;
        return 0;
    }
    return fail(ENOTSUP, "%s is laid out in a way that bailey cannot add to", name);
}
