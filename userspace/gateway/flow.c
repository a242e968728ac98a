#include "gateway/flow.h"

#include <ctype.h>
#include <string.h>

static bool is(struct blob text, const char *word)
{
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

bool is_token(struct blob text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = text.data[i];

        if (byte > 127 || !(isalnum(byte) || (byte && strchr("-!#$%&'*+.^_`|~", byte))))
            return false;
    }
    return text.size > 0;
}

static bool is_value(struct blob text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] < ' ' && text.data[i] != '\t')
            return false;
    return true;
}

static int read_length(struct flow *flow, struct blob value)
{
    int64_t length = 0;

    if (flow->length != LENGTH_UNKNOWN || value.size == 0 || value.size > 18)
        return fail(EBADMSG, "Content-Length is repeated or out of range");
    for (size_t i = 0; i < value.size; i++) {
        if (!isdigit((unsigned char)value.data[i]))
            return fail(EBADMSG, "Content-Length is not a number");
        length = length * 10 + (value.data[i] - '0');
    }
    flow->length = length;
    return 0;
}

static int read_host(struct flow *flow, struct blob value)
{
    if (flow->authority && !is(value, flow->authority))
        return fail(EBADMSG, "the request names two hosts");
    NEED(flow->authority = arena_strndup(flow->arena, value.data, value.size));
    return 0;
}

static bool concerns_one_hop(struct blob name)
{
    return is(name, "connection") || is(name, "keep-alive") || is(name, "proxy-connection") ||
           is(name, "proxy-authorization") || is(name, "upgrade") || is(name, "http2-settings") ||
           is(name, "transfer-encoding") || is(name, "content-length") || is(name, "host") ||
           is(name, "expect") || is(name, "alt-svc");
}

static int note_hop(struct flow *flow, struct blob name, struct blob value)
{
    if (is(name, "content-length"))
        return read_length(flow, value);
    if (is(name, "host"))
        return read_host(flow, value);
    if (is(name, "transfer-encoding") && !is(value, "chunked"))
        return fail(EBADMSG, "the only transfer encoding is chunked");
    /* After any other upgrade, such as to h2c, requests would pass unjudged. */
    flow->websocket |= is(name, "upgrade") && is(value, "websocket");
    flow->expects_continue |= is(name, "expect") && is(value, "100-continue");
    return 0;
}

int flow_add(struct flow *flow, struct blob name, struct blob value)
{
    fields *list = flow->has_head ? &flow->trailers : &flow->fields;

    flow->head_size += name.size + value.size + 4;
    if (flow->head_size > GATEWAY_HEAD_MAX || list->count == GATEWAY_FIELDS_MAX)
        return fail(E2BIG, "the headers pass the limit of %d KiB or %d fields",
                    GATEWAY_HEAD_MAX / 1024, GATEWAY_FIELDS_MAX);
    while (value.size > 0 && isblank((unsigned char)value.data[value.size - 1]))
        value.size--;
    if (!is_token(name) || !is_value(value))
        return fail(EBADMSG, "a header holds a forbidden character");
    if (concerns_one_hop(name))
        return flow->has_head ? 0 : note_hop(flow, name, value);
    if ((is(name, "te") && !is(value, "trailers")) || (flow->has_head && flow->drops_trailers))
        return 0;
    struct field field = {arena_strndup(flow->arena, name.data, name.size),
                          arena_strndup(flow->arena, value.data, value.size)};
    NEED(field.name && field.value);
    return VEC_PUSH(flow->arena, list, field);
}

/* The size is kept, so that endless interim responses meet the limit too. */
void flow_restart(struct flow *flow)
{
    *flow = (struct flow){.arena = flow->arena,
                          .body = flow->body,
                          .length = LENGTH_UNKNOWN,
                          .head_size = flow->head_size + 64};
}

const char *flow_get(const struct flow *flow, const char *name)
{
    VEC_EACH (field, &flow->fields)
        if (strcasecmp(field->name, name) == 0)
            return field->value;
    return NULL;
}

void flow_remove(struct flow *flow, const char *name)
{
    size_t kept = 0;

    VEC_EACH (field, &flow->fields)
        if (strcasecmp(field->name, name) != 0)
            flow->fields.at[kept++] = *field;
    flow->fields.count = kept;
}

int flow_set(struct flow *flow, const char *name, const char *value)
{
    flow_remove(flow, name);
    return VEC_PUSH(flow->arena, &flow->fields, (struct field){name, value});
}
