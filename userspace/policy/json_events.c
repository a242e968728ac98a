#include "policy/json_events.h"

#include <iconv.h>
#include <jansson.h>

#define SPACE " \t\r\n"
#define LENIENT (JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL)

static bool starts_with(struct blob text, const char *mark)
{
    return text.size >= strlen(mark) && memcmp(text.data, mark, strlen(mark)) == 0;
}

/* Text that is not sound UTF-16 is left as it is, and libyaml then says where the fault lies. */
static int decode_utf16(struct arena *arena, struct blob *text)
{
    size_t left = text->size, room = text->size * 2;
    char *in = (char *)text->data, *start = arena_alloc(arena, room, 1), *out = start;

    NEED(start);
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)decoder == -1)
        return errno == EINVAL ? 0 : fail_errno("cannot decode UTF-16");
    if (iconv(decoder, &in, &left, &out, &room) != (size_t)-1)
        *text = (struct blob){start, out - start};
    iconv_close(decoder);
    return 0;
}

static bool is_at(const struct json_events *events, const char *characters)
{
    return events->at < events->end && *events->at && strchr(characters, *events->at);
}

static void step(struct json_events *events)
{
    char byte = *events->at++;

    if (byte == '\n' || (byte == '\r' && !is_at(events, "\n")))
        events->mark = (yaml_mark_t){.line = events->mark.line + 1};
    else
        events->mark.column += (byte & 0xc0) != 0x80;
}

int json_events_open(struct arena *arena, struct blob text, struct json_events *out)
{
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        TRY(decode_utf16(arena, &text));
    struct json_events events = {.arena = arena, .at = text.data, .end = text.data + text.size};

    if (starts_with(text, "\ufeff"))
        events.at += strlen("\ufeff");
    while (is_at(&events, SPACE))
        step(&events);
    json_auto_t *whole =
        is_at(&events, "{") ? json_loadb(events.at, events.end - events.at, LENIENT, NULL) : NULL;
    if (whole)
        *out = events;
    return 0;
}

static int read_scalar(struct json_events *events, yaml_event_t *out)
{
    const char *start = events->at;
    json_auto_t *string = NULL;
    struct blob value;

    if (*start == '"') {
        for (step(events); *events->at != '"'; step(events))
            if (*events->at == '\\')
                step(events);
        step(events);
        NEED(string = json_loadb(start, events->at - start, LENIENT | JSON_DECODE_ANY, NULL));
        value = (struct blob){json_string_value(string), json_string_length(string)};
    } else {
        while (!is_at(events, SPACE ",]}"))
            step(events);
        value = (struct blob){start, events->at - start};
    }
    out->type = YAML_SCALAR_EVENT;
    out->data.scalar.style = string ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_PLAIN_SCALAR_STYLE;
    out->data.scalar.length = value.size;
    NEED(out->data.scalar.value =
             (yaml_char_t *)arena_strndup(events->arena, value.data, value.size));
    return 0;
}

/* jansson has accepted the whole text, so commas and colons tell nothing more. */
int json_events_next(struct json_events *events, yaml_event_t *out)
{
    static const char brackets[] = "{}[]";
    static const yaml_event_type_t types[] = {YAML_MAPPING_START_EVENT, YAML_MAPPING_END_EVENT,
                                              YAML_SEQUENCE_START_EVENT, YAML_SEQUENCE_END_EVENT};

    while (is_at(events, SPACE ",:"))
        step(events);
    *out = (yaml_event_t){.start_mark = events->mark};
    if (!is_at(events, brackets))
        return read_scalar(events, out);
    out->type = types[strchr(brackets, *events->at) - brackets];
    step(events);
    return 0;
}
