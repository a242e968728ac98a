#include "gateway/http2_fields.h"

#include <inttypes.h>

#include "base/text.h"

int http2_read_field(struct flow *flow, struct blob name, struct blob value)
{
    if (*name.data != ':')
        return flow_add(flow, name, value);
    if (text_is(name.data, ":authority"))
        return flow_add(flow, blob_of("host"), value);
    flow->head_size += value.size;
    if (text_is(name.data, ":status"))
        flow->status = (int)strtol(value.data, NULL, 10);
    else if (text_is(name.data, ":method"))
        NEED(flow->method = arena_strndup(flow->arena, value.data, value.size));
    else if (text_is(name.data, ":path"))
        NEED(flow->target = arena_strndup(flow->arena, value.data, value.size));
    return 0;
}

int http2_join_cookies(struct flow *request)
{
    size_t size = 0;

    VEC_EACH (field, &request->fields)
        size += text_is(field->name, "cookie") ? strlen(field->value) + 2 : 0;
    if (size == 0)
        return 0;
    char *joined = arena_alloc(request->arena, size, 1), *end = joined;
    NEED(joined);
    VEC_EACH (field, &request->fields)
        if (text_is(field->name, "cookie"))
            end = stpcpy(stpcpy(end, end > joined ? "; " : ""), field->value);
    return flow_set(request, "cookie", joined);
}

/* nghttp2 copies both texts, and lowers the name's case. */
static void list_add(struct header_list *list, const char *name, const char *value)
{
    /* Unindexed, a secret cannot be guessed from how well other headers compress beside it. */
    bool is_public = *name == ':' && !text_is(name, ":path");
    uint8_t flags = is_public ? NGHTTP2_NV_FLAG_NONE : NGHTTP2_NV_FLAG_NO_INDEX;

    list->at[list->count++] =
        (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), flags};
}

static int list_new(const struct flow *flow, const fields *from, struct header_list *list)
{
    *list =
        (struct header_list){.at = arena_alloc(flow->arena, from->count + 5, sizeof(*list->at))};
    NEED(list->at);
    return 0;
}

int http2_list_head(const struct flow *flow, bool tls, struct header_list *list)
{
    const char *number;

    TRY(list_new(flow, &flow->fields, list));
    if (flow->method) {
        list_add(list, ":method", flow->method);
        list_add(list, ":scheme", tls ? "https" : "http");
        list_add(list, ":authority", flow->authority);
        list_add(list, ":path", flow->target);
    } else {
        NEED(number = arena_printf(flow->arena, "%d", flow->status));
        list_add(list, ":status", number);
    }
    VEC_EACH (field, &flow->fields)
        list_add(list, field->name, field->value);
    if (flow->length != LENGTH_UNKNOWN) {
        NEED(number = arena_printf(flow->arena, "%" PRId64, flow->length));
        list_add(list, "content-length", number);
    }
    return 0;
}

int http2_list_trailers(const struct flow *flow, struct header_list *list)
{
    TRY(list_new(flow, &flow->trailers, list));
    VEC_EACH (field, &flow->trailers)
        list_add(list, field->name, field->value);
    return 0;
}
