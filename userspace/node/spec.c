#include "node/spec.h"

#include "base/json.h"
#include "base/text.h"

/* How a number's string begins. spec_load() refuses a NUL, so no string of the spec's does. */
#define NUMBER_MARK "\"\\u0000"
#define SLICE ".slice"

json_t *spec_load(struct blob text)
{
    json_error_t error;
    json_t *json = json_loadb(text.data, text.size, JSON_DECODE_INT_AS_REAL, &error);

    if (!json)
        error_set(0, "it is not JSON: line %d: %s", error.line, error.text);
    return json;
}

/* Turns each number into a marked string. `text` must be valid JSON. */
static void quote_numbers(struct blob text, FILE *out)
{
    bool in_string = false;

    for (const char *at = text.data, *end = at + text.size; at < end;) {
        if (!in_string && strchr("-" DIGITS, *at)) {
            fputs(NUMBER_MARK, out);
            while (at < end && strchr("+-.Ee" DIGITS, *at))
                fputc(*at++, out);
            fputc('"', out);
            continue;
        }
        if (*at == '\\')
            fputc(*at++, out);
        else if (*at == '"')
            in_string = !in_string;
        fputc(*at++, out);
    }
}

json_t *spec_load_exact(struct blob text)
{
    json_auto_t *valid = spec_load(text);
    SCOPED_FREE char *quoted = NULL;
    size_t size;
    FILE *out = valid ? open_memstream(&quoted, &size) : NULL;

    if (!out)
        return NULL;
    quote_numbers(text, out);
    return fclose(out) == 0 ? json_loadb(quoted, size, JSON_ALLOW_NUL, NULL) : NULL;
}

char *spec_dump_exact(const json_t *spec)
{
    char *text = json_dumps(spec, JSON_INDENT(2)), *to = text;

    for (const char *from = text; from && *from;) {
        const char *number = text_after(from, NUMBER_MARK);
        size_t length = number ? strcspn(number, "\"") : 1;

        memmove(to, number ?: from, length);
        to += length;
        from = number ? number + length + 1 : from + 1;
    }
    if (to)
        *to = '\0';
    return text;
}

/* systemd's form is SLICE:PREFIX:NAME, and the slice a-b.slice lies in a.slice. */
static int expand_unit(struct arena *arena, const char *written, const char **out)
{
    const char *prefix = strstr(written, SLICE ":"), *name = strrchr(written, ':'), *path = "";

    if (!prefix || name < prefix + sizeof(SLICE))
        return fail(ENOTSUP, "its spec names no cgroup that a kubelet would make");
    for (const char *at = written; at <= prefix; at++)
        if (at == prefix || *at == '-')
            NEED(path = arena_printf(arena, "%s/%.*s" SLICE, path, (int)(at - written), written));
    prefix += sizeof(SLICE);
    NEED(*out =
             arena_printf(arena, "%s/%.*s-%s.scope", path, (int)(name - prefix), prefix, name + 1));
    return 0;
}

int spec_cgroup(struct arena *arena, const json_t *config, const char **out)
{
    const char *written = json_member(json_object_get(config, "linux"), "cgroupsPath") ?: "";

    if (*written != '/')
        return expand_unit(arena, written, out);
    *out = written;
    return 0;
}

const char *spec_annotation(const json_t *config, const char *key)
{
    return json_member(json_object_get(config, "annotations"), key);
}
