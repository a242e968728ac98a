#include "author/print.h"

#include <ctype.h>

#include "base/text.h"
#include "policy/digest.h"
#include "policy/parse.h"

#define WIDTH 100

struct printer {
    const struct policy *policy;
    FILE *stream;
    bool explain;
    const char *section; /* the key that was written last */
};

static const struct {
    const char *key, *comment;
} comments[] = {
    {"level", "low for your own tools, medium for a model's code, high for untrusted users'"},
    {"use", "'bailey policy presets' lists them"},
    {"files", "What is not granted is not there. Relative paths start where bailey is run."},
    {"files.readonly", "Takes write away."},
    {"files.deny", "Beats every grant. * stays within a name, and ** crosses folders."},
    {"files.hide", "The same as deny, but what is there at the start is shown as empty."},
    {"exec", "The system's programs run. What the command writes runs only where this says."},
    {"net",
     "Nothing leaves unless it is listed, as in example.com or \"GET https://example.com/**\"."},
    {"secrets", "The command gets a placeholder, and only these hosts get the value."},
    {"env", "Of your own variables it gets only PATH, HOME, TERM and LANG."},
    {"limits", "memory, cpus, pids, disk, timeout and upload"},
    {"tests", "'bailey policy test' checks these, and runs nothing."},
};

static bool is_plain(const char *text)
{
    if (!*text || *text == '-' || text_ends_with(text, ":") ||
        text_has_word("~ null Null NULL", ' ', text))
        return false;
    for (; *text; text++)
        if (!isalnum((unsigned char)*text) && !strchr("./_-+~", *text))
            return false;
    return true;
}

static void put_text(FILE *stream, const char *text)
{
    if (is_plain(text)) {
        fputs(text, stream);
        return;
    }
    fputc('"', stream);
    while (*text) {
        uint32_t point;
        int length = (int)text_character(text, &point);

        /* YAML has no way to write a byte that is not UTF-8, and check_text() says so. */
        if (!length)
            fputc(*text, stream);
        else if (!character_is_harmless(point))
            fprintf(stream, point < 0x100 ? "\\x%02x" : "\\u%04x", point);
        else
            fprintf(stream, "%s%.*s", *text == '"' || *text == '\\' ? "\\" : "", length, text);
        text += length ?: 1;
    }
    fputc('"', stream);
}

/* Returns the column at which the value starts. */
static int put_name(const struct printer *printer, const char *key, int length, int indent)
{
    const char *name = indent ? strchr(key, '.') + 1 : key;

    if (printer->explain && !indent)
        fputc('\n', printer->stream);
    ARRAY_EACH (one, comments)
        if (printer->explain && (int)strlen(one->key) == length && !strncmp(one->key, key, length))
            fprintf(printer->stream, "%*s# %s\n", indent, "", one->comment);
    return fprintf(printer->stream, "%*s%.*s:", indent, "", (int)(key + length - name), name);
}

static int put_key(struct printer *printer, const char *key)
{
    int head = (int)strcspn(key, ".");

    if (key[head] && strncmp(printer->section, key, head + 1) != 0) {
        put_name(printer, key, head, 0);
        fputc('\n', printer->stream);
    }
    printer->section = key;
    return put_name(printer, key, (int)strlen(key), key[head] ? 2 : 0);
}

static void put_list(FILE *stream, int column, const strings *items)
{
    column += fprintf(stream, " [");
    VEC_EACH (item, items) {
        int length = (int)strlen(*item) + (is_plain(*item) ? 0 : 2);

        if (item > items->at && column + length + 3 > WIDTH)
            column = fprintf(stream, ",\n    ") - 2;
        else if (item > items->at)
            column += fprintf(stream, ", ");
        put_text(stream, *item);
        column += length;
    }
    fputc(']', stream);
}

static void put_setting(struct printer *printer, enum setting_id id)
{
    const struct setting *setting = &printer->policy->settings[id];

    if (setting->origin.layer <= LAYER_PRESET)
        return;
    put_key(printer, setting_key(id));
    fputc(' ', printer->stream);
    put_text(printer->stream, setting->text);
    fputc('\n', printer->stream);
}

/* An empty list is kept, since in a container it allows nothing where no list allows all. */
static int put_rules(struct printer *printer, enum rule_kind kind)
{
    static const unsigned lists[RULE_SYSTEM_PROGRAMS] = {[RULE_READ] = SECTION_READ,
                                                         [RULE_WRITE] = SECTION_WRITE,
                                                         [RULE_EXEC_ALLOW] = SECTION_EXEC_ALLOW,
                                                         [RULE_NET_ALLOW] = SECTION_NET};
    const struct policy *policy = printer->policy;
    strings items = {0};

    VEC_EACH (rule, &policy->rules)
        if (rule->kind == kind && rule->origin.layer > LAYER_PRESET &&
            !strings_have(&items, rule->text))
            TRY(VEC_PUSH(policy->arena, &items, rule->text));
    if (!items.count && !(policy->sections & lists[kind]))
        return 0;
    put_list(printer->stream, put_key(printer, rule_kind_key(kind)), &items);
    fputc('\n', printer->stream);
    return 0;
}

static void put_entry(struct printer *printer, const char *key, const char *start)
{
    if (!text_is(printer->section, key)) {
        put_key(printer, key);
        fputc('\n', printer->stream);
    }
    fprintf(printer->stream, "  %s", start);
}

static void put_secret(struct printer *printer, const struct secret_rule *secret)
{
    FILE *stream = printer->stream;

    /* A preset's comes with the preset, unless another rule has added to it. */
    if (secret->origin.layer == LAYER_PRESET && !secret->amended)
        return;
    put_entry(printer, "secrets", "");
    put_text(stream, secret->name);
    fputs(": {from: ", stream);
    put_text(stream, secret->from);
    if (secret->header) {
        fputs(", header: ", stream);
        put_text(stream, secret->header);
    }
    if (secret->query) {
        fputs(", query: ", stream);
        put_text(stream, secret->query);
    }
    fputs(secret->only ? ", only: true, to:" : ", to:", stream);
    put_list(stream, WIDTH / 2, &secret->to);
    fputs("}\n", stream);
}

static void put_supplied(struct printer *printer, const char *key, bool created)
{
    VEC_EACH (file, &printer->policy->supplied) {
        if (file->origin.layer <= LAYER_PRESET || (file->content != NULL) != created)
            continue;
        put_entry(printer, key, created ? "  " : "  - ");
        put_text(printer->stream, file->path);
        if (created) {
            fputs(": ", printer->stream);
            put_text(printer->stream, file->content);
        }
        fputc('\n', printer->stream);
    }
}

static int put_policy(struct printer *printer)
{
    const struct policy *policy = printer->policy;
    FILE *stream = printer->stream;

    fputs("version: 1\n", stream);
    for (int id = 0; id < SETTING_EXEC_SYSTEM; id++)
        put_setting(printer, id);
    if (policy->presets.count) {
        put_list(stream, put_key(printer, "use"), &policy->presets);
        fputc('\n', stream);
    }
    for (int kind = 0; kind < RULE_SYSTEM_PROGRAMS; kind++) {
        if (kind == RULE_EXEC_ALLOW) {
            put_supplied(printer, KEY_IMPORT, false);
            put_supplied(printer, KEY_CREATE, true);
            put_setting(printer, SETTING_EXEC_SYSTEM);
        }
        TRY(put_rules(printer, kind));
    }
    VEC_EACH (secret, &policy->secrets)
        put_secret(printer, secret);
    VEC_EACH (variable, &policy->variables) {
        if (variable->origin.layer == LAYER_PRESET)
            continue;
        put_entry(printer, "env", "");
        put_text(stream, variable->name);
        fputs(variable->value ? ": " : ":", stream);
        if (variable->value)
            put_text(stream, variable->value);
        fputc('\n', stream);
    }
    for (int id = SETTING_EXEC_SYSTEM + 1; id < SETTING_COUNT; id++)
        put_setting(printer, id);
    VEC_EACH (test, &policy->tests) {
        put_entry(printer, "tests", test->allows ? "- allow: " : "- deny: ");
        put_text(stream, test->text);
        fputc('\n', stream);
    }
    return 0;
}

static int put_note(FILE *stream, const char *note)
{
    SCOPED_FREE char *escaped = text_escape(note);

    NEED(escaped);
    for (const char *at = escaped; *at; at += strspn(at, " ")) {
        const char *end = strlen(at) > WIDTH - 2 ? memrchr(at, ' ', WIDTH - 1) : NULL;
        int length = (int)(end ? (size_t)(end - at) : strlen(at));

        fprintf(stream, "# %.*s\n", length, at);
        at += length;
    }
    return 0;
}

static int check_text(const struct policy *policy, struct blob text)
{
    struct policy again = {.arena = policy->arena};
    char meant[POLICY_DIGEST_SIZE], written[POLICY_DIGEST_SIZE];

    TRY(policy_parse(&again, "the new policy", text, LAYER_FILE, &(strings){0}));
    TRY(policy_digest(policy, meant));
    TRY(policy_digest(&again, written));
    return text_is(meant, written) ? 0 : fail(EILSEQ, "a rule holds text that YAML cannot keep");
}

int policy_print(const struct policy *policy, const strings *notes, bool explain, struct blob *out)
{
    SCOPED_FREE char *data = NULL;
    size_t size = 0;
    struct printer printer = {policy, open_memstream(&data, &size), explain, ""};
    int result = 0;

    NEED(printer.stream);
    VEC_EACH (note, notes)
        result = result ?: put_note(printer.stream, *note);
    result = result ?: put_policy(&printer);
    NEED(fclose(printer.stream) == 0);
    TRY(result);
    struct blob text = {arena_strndup(policy->arena, data, size), size};
    NEED(text.data);
    TRY(check_text(policy, text));
    *out = text;
    return 0;
}
