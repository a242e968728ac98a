#include "gateway/secret.h"

#include <sys/param.h>

#include "base/base64.h"
#include "base/text.h"
#include "gateway/escape.h"

/*
 * A long value in many places would multiply the size of the head. These limits count what the
 * client sent, since one on the result would tell it the length of the value.
 */
#define USES_MAX 32
#define BASIC_SIZE_MAX 4096

static int add_echo(struct arena *arena, echoes *list, const char *name, const char *text,
                    const char *replacement)
{
    struct needle *needle = arena_alloc(arena, 1, sizeof(*needle));

    NEED(needle);
    TRY(needle_make(arena, blob_of(text), needle));
    return VEC_PUSH(arena, list,
                    (struct echo){.needle = needle, .replacement = replacement, .secret = name});
}

/* Many servers read a header as Latin-1, and so give back other characters than were sent. */
static int add_latin1_echo(struct arena *arena, struct secret *secret)
{
    char *text = arena_alloc(arena, strlen(secret->value) + 1, 2), *end = text;

    NEED(text);
    for (const char *at = secret->value; *at; at++) {
        struct escape character = escape_of((uint8_t)*at, 1);

        end = mempcpy(end, character.bytes, character.count);
    }
    if (strlen(text) == strlen(secret->value))
        return 0;
    return add_echo(arena, &secret->echoes, secret->name, text, secret->placeholder);
}

static struct secret_use *use_at(const secret_uses *uses, const char *text)
{
    VEC_EACH (use, uses)
        if (*text == *use->secret->placeholder && text_after(text, use->secret->placeholder))
            return use;
    return NULL;
}

/*
 * One pass over the client's own text: a second would compare a value with the other placeholders.
 * `*last` gets the last secret that went in, and is left alone if none did.
 */
static int swap(struct arena *arena, const secret_uses *uses, struct field *field,
                const struct secret **last)
{
    SCOPED_BUFFER out = NULL;
    const char *done = field->value;

    for (const char *at = done; *at; at = MAX(at + 1, done)) {
        struct secret_use *use = use_at(uses, at);

        if (!use)
            continue;
        if (++use->count > USES_MAX)
            return fail(E2BIG, "the headers hold a placeholder more than %d times", USES_MAX);
        use->in_header |= strcasecmp(field->name, use->secret->field.name) == 0;
        NEED(out = out ?: evbuffer_new());
        NEED(evbuffer_add_printf(out, "%.*s%s", (int)(at - done), done, use->secret->value) >= 0);
        done = at + strlen(use->secret->placeholder);
        *last = use->secret;
    }
    if (!out)
        return 0;
    NEED(evbuffer_add(out, done, strlen(done)) == 0);
    NEED(field->value = buffer_take_text(arena, out));
    return 0;
}

/* The search undoes two layers of escapes, and a URL within a reply may have a third. */
static int set_parameter(struct arena *arena, struct secret *secret)
{
    char *encoded = arena_alloc(arena, strlen(secret->value) + 1, 3), *end = encoded;
    char *in_form = arena_strdup(arena, secret->value);

    NEED(encoded && in_form);
    for (char *at = in_form; *at; at++) {
        if (strchr(LETTERS_AND_DIGITS "-._~", *at))
            *end++ = *at;
        else
            end += snprintf(end, 4, "%%%02X", (uint8_t)*at);
        if (*at == ' ')
            *at = '+';
    }
    NEED(secret->parameter = arena_printf(arena, "%s=%s", secret->query, encoded));
    if (!text_is(encoded, secret->value))
        TRY(add_echo(arena, &secret->echoes, secret->name, encoded, secret->placeholder));
    if (!text_is(in_form, secret->value))
        TRY(add_echo(arena, &secret->echoes, secret->name, in_form, secret->placeholder));
    return 0;
}

static int take_value(struct arena *arena, struct secret *secret, const char *value)
{
    NEED(secret->value = arena_strdup(arena, value));
    const struct secret braces = {.placeholder = "{}", .value = value, .field = secret->field};
    TRY(swap(arena, &(secret_uses){&(struct secret_use){.secret = &braces}, 1, 1}, &secret->field,
             &(const struct secret *){NULL}));
    TRY(add_echo(arena, &secret->echoes, secret->name, value, secret->placeholder));
    if (secret->query)
        TRY(set_parameter(arena, secret));
    return add_latin1_echo(arena, secret);
}

/* The value before may be good for a while yet, so replies are searched for that too. */
int secret_set_value(struct arena *arena, struct secret *secret, const char *value)
{
    const char *header = secret->header ? secret->header : "Authorization: Bearer {}";
    size_t name_length = strcspn(header, ":");
    struct secret next = *secret;

    if ((value && (!*value || strpbrk(value, "\r\n"))) || !header[name_length])
        return fail(EINVAL, "secret %s cannot go in a header", secret->name);
    NEED(next.field.name = arena_strndup(arena, header, name_length));
    next.field.value = header + name_length + 1 + strspn(header + name_length + 1, " ");
    next.echoes = (echoes){0};
    if (value)
        TRY(take_value(arena, &next, value));
    next.present_echoes = next.echoes.count;
    for (size_t i = 0; i < secret->present_echoes; i++)
        TRY(VEC_PUSH(arena, &next.echoes, secret->echoes.at[i]));
    *secret = next;
    return 0;
}

static const char *basic_digits(const char *value)
{
    return strncasecmp(value, "Basic ", 6) == 0 ? value + 6 + strspn(value + 6, " ") : NULL;
}

int basic_decode(struct arena *arena, const char *value, struct blob *out)
{
    int result = basic_digits(value) ? base64_decode(arena, basic_digits(value), out) : -EINVAL;

    if (result == -EINVAL)
        *out = (struct blob){0};
    return result == -EINVAL ? 0 : result;
}

/* Otherwise the client could choose a tail with one byte of a value in it, and time its guesses. */
static bool ends_in_its_one_value(const secret_uses *uses, const char *text,
                                  const struct secret *last)
{
    while (!use_at(uses, text))
        text++;
    const char *rest = text_after(text, last->placeholder);

    return rest && strlen(rest) <= 1;
}

static int swap_in_basic(struct arena *arena, const secret_uses *uses, struct field *field,
                         echoes *list)
{
    const char *sent = basic_digits(field->value);
    const struct secret *used = NULL;
    struct blob plain;

    TRY(basic_decode(arena, field->value, &plain));
    struct field inner = {field->name, plain.data ?: ""};
    TRY(swap(arena, uses, &inner, &used));
    if (!used)
        return 0;
    if (plain.size > BASIC_SIZE_MAX)
        return fail(E2BIG, "a user name and password pass the limit of %d bytes", BASIC_SIZE_MAX);
    const char *encoded = base64_encode(arena, blob_of(inner.value));
    NEED(encoded);
    NEED(field->value = arena_printf(arena, "Basic %s", encoded));
    TRY(add_echo(arena, list, used->name, encoded, sent));
    if (!ends_in_its_one_value(uses, plain.data, used))
        needle_drop_tail(list->at[list->count - 1].needle);
    return 0;
}

/* Of the secrets that go in a parameter of this name, the one that it asks for, or the first. */
static struct secret_use *use_for_parameter(const secret_uses *uses, const char *parameter)
{
    struct secret_use *first = NULL;

    VEC_EACH (use, uses) {
        const char *rest = use->secret->query ? text_after(parameter, use->secret->query) : NULL;

        if (!rest || !strchr("=&", *rest))
            continue;
        if (*rest == '=' && text_after(rest + 1, use->secret->placeholder))
            return use;
        first = first ?: use;
    }
    return first;
}

/* Writes the parameter with its separator, unless one of that name has been written. */
static int put_parameter(const secret_uses *uses, struct secret_use *use, struct evbuffer *out)
{
    if (use->in_query)
        return 0;
    VEC_EACH (other, uses)
        other->in_query |= text_is(other->secret->query ?: "", use->secret->query);
    use->count++;
    NEED(evbuffer_add_printf(out, "&%s", use->secret->parameter) > 0);
    return 0;
}

/* A placeholder in any other parameter stays, since a host might store or publish that one. */
static int set_parameters(const secret_uses *uses, struct flow *request)
{
    const char *query = strchrnul(request->target, '?');
    SCOPED_BUFFER out = evbuffer_new();

    NEED(out);
    for (const char *at = *query && query[1] ? query : "", *end; *at; at = end) {
        struct secret_use *use = use_for_parameter(uses, ++at);

        end = strchrnul(at, '&');
        if (use)
            TRY(put_parameter(uses, use, out));
        else
            NEED(evbuffer_add_printf(out, "&%.*s", (int)(end - at), at) > 0);
    }
    VEC_EACH (use, uses)
        if (use->secret->query)
            TRY(put_parameter(uses, use, out));
    const char *parameters = buffer_take_text(request->arena, out);
    NEED(parameters);
    NEED(request->target = arena_printf(request->arena, "%.*s?%s", (int)(query - request->target),
                                        request->target, parameters + 1));
    return 0;
}

static bool any_has_query(const secret_uses *uses)
{
    VEC_EACH (use, uses)
        if (use->secret->query)
            return true;
    return false;
}

int secrets_inject(secret_uses *uses, struct flow *request, bool always, echoes *list)
{
    VEC_EACH (field, &request->fields) {
        const struct secret *used = NULL;

        TRY(swap(request->arena, uses, field, &used));
        if (!used)
            TRY(swap_in_basic(request->arena, uses, field, list));
    }
    if (any_has_query(uses) && *request->target == '/')
        TRY(set_parameters(uses, request));
    VEC_EACH (use, uses)
        always &= use->count == 0;
    VEC_EACH (use, uses) {
        const struct secret *secret = use->secret;

        if (secret->header ? use->in_header : !always)
            continue;
        TRY(flow_set(request, secret->field.name, secret->field.value));
        use->count++;
        always = false;
    }
    return 0;
}

static bool brings(const struct flow *request, const struct secret *secret)
{
    VEC_EACH (field, &request->fields)
        if (strstr(field->value, secret->placeholder))
            return true;
    return false;
}

void secret_amend_remedy(const struct gateway *gateway, const struct flow *request,
                         const char *host, char remedy[REMEDY_SIZE])
{
    const char *allowed = text_after(remedy, "add --allow ");
    char amended[REMEDY_SIZE];

    VEC_EACH (rule, &gateway->egress.rules) {
        if (!allowed || !egress_is_secret_of(rule, host) || !rule->host.path ||
            !brings(request, &gateway->secrets[rule->secret]))
            continue;
        if (snprintf(amended, sizeof(amended), "add --secret %s@%s",
                     gateway->secrets[rule->secret].name, allowed) < REMEDY_SIZE)
            memcpy(remedy, amended, sizeof(amended));
        return;
    }
}
