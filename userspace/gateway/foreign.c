#include "gateway/foreign.h"

#include <ctype.h>

#include "base/text.h"
#include "netrules/credential.h"

/* A user name, a scheme or a cookie that is shorter is not taken for a key. */
#define KEY_SIZE_MIN 16

static struct blob trim(struct blob text, const char *unwanted)
{
    while (text.size > 0 && strchr(unwanted, *text.data))
        text = (struct blob){text.data + 1, text.size - 1};
    while (text.size > 0 && strchr(unwanted, text.data[text.size - 1]))
        text.size--;
    return text;
}

/* Gives what comes before the first `separator`, or all, and leaves the rest in `*text`. */
static struct blob take_until(struct blob *text, char separator)
{
    const char *end = memchr(text->data, separator, text->size);
    struct blob first = {text->data, end ? (size_t)(end - text->data) : text->size};
    size_t used = first.size + (end != NULL);

    *text = (struct blob){text->data + used, text->size - used};
    return first;
}

static bool is_placeholder(const struct own_credentials *own, struct blob text)
{
    return text.size > 0 && credential_is_own(text, &own->placeholders);
}

static bool holds_placeholder(const struct own_credentials *own, const char *text)
{
    VEC_EACH (placeholder, &own->placeholders)
        if (strstr(text, *placeholder))
            return true;
    return false;
}

/* Some hosts take the user name for the key, and ignore the password. */
static bool is_own_basic(const struct own_credentials *own, struct blob plain)
{
    struct blob password = plain, user = take_until(&password, ':');
    bool is_name = user.size < KEY_SIZE_MIN || memchr(user.data, '@', user.size) ||
                   trim(user, LOWER_CASE "2").size == 0;

    if (strlen(plain.data) != plain.size)
        return false;
    if (is_placeholder(own, password))
        return is_name || is_placeholder(own, user);
    return is_placeholder(own, user) &&
           text_has_word(",x,X,x-oauth-basic,api_token", ',', password.data);
}

/* Whether `value` is the secret's `header`, with the placeholder for each {}. */
static bool fills_template(const struct secret *secret, const char *value)
{
    const char *template = strchr(secret->header, ':') + 1;

    for (template += strspn(template, " "); value && *template; template ++) {
        if (text_after(template, "{}"))
            value = text_after(value, secret->placeholder), template ++;
        else
            value = *value == *template ? value + 1 : NULL;
    }
    return value && !*value;
}

/* A placeholder, alone or as in `Bearer PLACEHOLDER` and `Token token="PLACEHOLDER"`. */
static bool is_own_token(const struct own_credentials *own, const struct field *field)
{
    const char *at = field->value;
    size_t scheme = strspn(at, LOWER_CASE UPPER_CASE "-");
    bool has_schemes = strcasestr(field->name, "authorization") ||
                       (scheme == 6 && strncasecmp(at, "Bearer", scheme) == 0);

    if (has_schemes && at[scheme] == ' ' && scheme < KEY_SIZE_MIN)
        at += scheme + strspn(at + scheme, " ");
    if (has_schemes)
        at = text_after(at, "token=") ?: text_after(at, "key=") ?: at;
    return credential_is_own(trim(blob_of(at), "\""), &own->placeholders);
}

static bool are_own_cookies(const struct own_credentials *own, struct blob cookies)
{
    while (cookies.size > 0) {
        struct blob value = take_until(&cookies, ';'), name = trim(take_until(&value, '='), " \t");
        bool is_session = credential_is_named(name) || memmem(name.data, name.size, "sess", 4) ||
                          memmem(name.data, name.size, "sid", 3);

        if (!credential_is_own(trim(value, " \""), &own->placeholders) &&
            (is_session || value.size >= KEY_SIZE_MIN || memchr(value.data, '=', value.size)))
            return false;
    }
    return true;
}

/* A browser cannot set a WebSocket's headers, so some APIs take a key as "api-key.VALUE" here. */
static bool are_own_protocols(const struct own_credentials *own, struct blob protocols)
{
    bool follows_label = false;

    while (protocols.size > 0) {
        struct blob whole = trim(take_until(&protocols, ','), " \t"), value = whole;
        bool named = credential_is_named(whole);

        take_until(&value, '.');
        if (is_placeholder(own, whole) || is_placeholder(own, value))
            follows_label = false;
        else if (follows_label || (named && (value.size > 0 || whole.size >= KEY_SIZE_MIN)))
            return false;
        else
            follows_label = named;
    }
    return true;
}

/* Servers that follow CGI read X_Key as X-Key. */
static bool is_same_name(const char *left, const char *right)
{
    while (*left && *right &&
           (tolower((unsigned char)*left) == tolower((unsigned char)*right) ||
            (strchr("-_.", *left) && strchr("-_.", *right))))
        left++, right++;
    return !*left && !*right;
}

/* A name under which the client sends a placeholder is one that the host takes a key from. */
static bool is_for_credentials(const struct own_credentials *own, const struct flow *request,
                               const struct field *field)
{
    VEC_EACH (secret, &own->secrets)
        if (is_same_name((*secret)->field.name, field->name))
            return true;
    VEC_EACH (other, &request->fields)
        if (is_same_name(other->name, field->name) && holds_placeholder(own, other->value))
            return true;
    return credential_is_named(blob_of(field->name)) ||
           strncasecmp(field->value, "Bearer ", 7) == 0;
}

/* Returns 1 if the field holds no credential, or only the sandbox's own. */
static int is_own(const struct own_credentials *own, const struct flow *request,
                  const struct field *field)
{
    struct blob basic;

    VEC_EACH (secret, &own->secrets)
        if ((*secret)->header && fills_template(*secret, field->value))
            return 1;
    if (strcasecmp(field->name, "cookie") == 0)
        return are_own_cookies(own, blob_of(field->value));
    if (strcasecmp(field->name, "sec-websocket-protocol") == 0)
        return are_own_protocols(own, blob_of(field->value));
    TRY(basic_decode(request->arena, field->value, &basic));
    if (basic.data && memchr(basic.data, ':', basic.size))
        return is_own_basic(own, basic);
    return !is_for_credentials(own, request, field) || is_own_token(own, field);
}

int foreign_find(const struct own_credentials *own, const struct flow *request, const char **name)
{
    *name = NULL;
    VEC_EACH (field, &request->fields) {
        int result = is_own(own, request, field);

        TRY(result);
        if (!result) {
            *name = field->name;
            break;
        }
    }
    return 0;
}
