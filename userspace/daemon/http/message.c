#include "daemon/http/message.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"

static int stop(struct http_message *message, int result)
{
    message->failure = result;
    return result < 0 ? HPE_USER : 0;
}

static int gather(llhttp_t *parser, const char *at, size_t size)
{
    struct http_message *message = parser->data;

    /* Trailers are dropped. */
    if (message->has_head || evbuffer_add(message->token, at, size) == 0)
        return 0;
    return stop(message, fail(ENOMEM, "out of memory"));
}

/* Heads are written out again, so no part may hold what could end a line. */
static int take_token(struct http_message *message, const char **out)
{
    size_t size = evbuffer_get_length(message->token);
    char *text = buffer_take_text(&message->arena, message->token);

    NEED(text);
    if (strcspn(text, "\r\n") != size)
        return fail(EBADMSG, "a line of the head holds a line break or a NUL");
    while (size && isblank((unsigned char)text[size - 1]))
        text[--size] = '\0';
    *out = text;
    return 0;
}

static int on_target(llhttp_t *parser)
{
    struct http_message *message = parser->data;

    return stop(message, take_token(message, &message->target));
}

static int on_reason(llhttp_t *parser)
{
    struct http_message *message = parser->data;

    return stop(message, take_token(message, &message->reason));
}

static int add_field(struct http_message *message)
{
    struct http_field field = {.value = ""};
    size_t size = evbuffer_get_length(message->token);

    TRY(take_token(message, &field.name));
    if (!size || strspn(field.name, LETTERS_AND_DIGITS "!#$%&'*+-.^_`|~") != size)
        return fail(EBADMSG, "a header's name is malformed");
    return VEC_PUSH(&message->arena, &message->fields, field);
}

static int on_name(llhttp_t *parser)
{
    struct http_message *message = parser->data;

    return message->has_head ? 0 : stop(message, add_field(message));
}

static int on_value(llhttp_t *parser)
{
    struct http_message *message = parser->data;

    if (message->has_head || !message->fields.count)
        return 0;
    return stop(message, take_token(message, &message->fields.at[message->fields.count - 1].value));
}

static int on_head(llhttp_t *parser)
{
    struct http_message *message = parser->data;
    bool is_stated = parser->flags & F_CONTENT_LENGTH && !(parser->flags & F_CHUNKED);

    message->length = is_stated ? (int64_t)MIN(parser->content_length, INT64_MAX) : -1;
    message->keeps_alive = llhttp_should_keep_alive(parser) && parser->http_minor == 1;
    message->has_head = true;
    if (message->is_bodiless ||
        (parser->type == HTTP_RESPONSE &&
         (parser->status_code < 200 || parser->status_code == 204 || parser->status_code == 304)))
        message->is_complete = message->is_bodiless = true;
    return HPE_PAUSED;
}

static int on_body(llhttp_t *parser, const char *at, size_t size)
{
    struct http_message *message = parser->data;

    return evbuffer_add(message->body, at, size) < 0 ? stop(message, fail(ENOMEM, "out of memory"))
                                                     : 0;
}

static int on_complete(llhttp_t *parser)
{
    ((struct http_message *)parser->data)->is_complete = true;
    return HPE_PAUSED;
}

void http_message_close(struct http_message *message)
{
    buffer_release(&message->token);
    buffer_release(&message->body);
    arena_free(&message->arena);
    *message = (struct http_message){0};
}

int http_message_begin(struct http_message *message, llhttp_type_t type)
{
    static const llhttp_settings_t settings = {.on_url = gather,
                                               .on_url_complete = on_target,
                                               .on_status = gather,
                                               .on_status_complete = on_reason,
                                               .on_header_field = gather,
                                               .on_header_field_complete = on_name,
                                               .on_header_value = gather,
                                               .on_header_value_complete = on_value,
                                               .on_headers_complete = on_head,
                                               .on_body = on_body,
                                               .on_message_complete = on_complete};

    http_message_close(message);
    llhttp_init(&message->parser, type, &settings);
    message->parser.data = message;
    NEED((message->token = evbuffer_new()) && (message->body = evbuffer_new()));
    return 0;
}

int http_message_read(struct http_message *message, struct evbuffer *in, bool at_end)
{
    llhttp_t *parser = &message->parser;
    struct blob input = contents_of(in);
    bool had_head = message->has_head;

    NEED(input.data);
    if (message->is_complete || is_full(message->body))
        return 0;
    if (!had_head)
        input.size = MIN(input.size, HTTP_HEAD_MAX - message->head_size);
    llhttp_errno_t error = llhttp_execute(parser, input.data, input.size);
    size_t used =
        error == HPE_PAUSED ? (size_t)(llhttp_get_error_pos(parser) - input.data) : input.size;
    evbuffer_drain(in, used);
    message->head_size += had_head ? 0 : used;
    if (error == HPE_OK && at_end && had_head)
        error = llhttp_finish(parser);
    if (error == HPE_PAUSED)
        return llhttp_resume(parser), 0;
    TRY(message->failure);
    if (error != HPE_OK)
        return fail(EBADMSG, "it is not valid HTTP: %s", llhttp_get_error_reason(parser) ?: "");
    if (!message->has_head && message->head_size == HTTP_HEAD_MAX)
        return fail(EMSGSIZE, "the head is larger than %d KiB", HTTP_HEAD_MAX >> 10);
    return at_end && !message->is_complete ? fail(ECONNRESET, "the connection ended early") : 0;
}

const char *http_field(const struct http_message *message, const char *name)
{
    VEC_EACH (field, &message->fields)
        if (strcasecmp(field->name, name) == 0)
            return field->value;
    return NULL;
}

int http_unescape(struct arena *arena, struct blob text, bool plus_is_space, const char **out)
{
    char *plain = arena_alloc(arena, text.size + 1, 1), *end = plain;

    NEED(plain);
    for (size_t at = 0; at < text.size;) {
        bool is_space = plus_is_space && text.data[at] == '+';
        int byte = percent_decode_next(text, &at);

        *end++ = (char)(is_space ? ' ' : byte);
    }
    if (strlen(plain) != (size_t)(end - plain) || !text_is_utf8(plain))
        return fail(EILSEQ, "the URL holds a NUL, or is not UTF-8");
    *out = plain;
    return 0;
}

static int unescape_times(struct arena *arena, struct blob text, int rounds, const char **out)
{
    TRY(http_unescape(arena, text, true, out));
    while (--rounds > 0)
        TRY(http_unescape(arena, blob_of(*out), false, out));
    return 0;
}

int http_read_query(const char *query, int rounds, json_t **out)
{
    json_auto_t *object = json_object();
    SCOPED_ARENA arena = {0};

    NEED(object);
    for (size_t size; *query; query += size + !!query[size]) {
        size_t name_size = strcspn(query, "=&"), skipped = name_size + (query[name_size] == '=');
        const char *name, *value;

        size = strcspn(query, "&");
        TRY(unescape_times(&arena, (struct blob){query, name_size}, rounds, &name));
        TRY(unescape_times(&arena, (struct blob){query + skipped, size - skipped}, rounds, &value));
        if (size && !json_object_get(object, name))
            NEED(json_object_set_new(object, name, json_string(value)) == 0);
    }
    *out = json_incref(object);
    return 0;
}
