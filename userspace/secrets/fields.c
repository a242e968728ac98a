#include "secrets/fields.h"

#include "base/base64.h"
#include "base/text.h"

int fields_parse(struct blob text, json_t **out)
{
    size_t mark = byte_order_mark_size(text);
    json_error_t error;
    json_auto_t *top = json_loadb(text.data + mark, text.size - mark, JSON_ALLOW_NUL, &error);

    if (!json_is_object(top))
        return fail(EBADMSG, "it is no JSON object, from line %d on", top ? 1 : error.line);
    json_decref(*out);
    *out = json_incref(top);
    return 0;
}

json_t *field_get(const json_t *top, const char *path)
{
    if (!path)
        return NULL;
    size_t length = strcspn(path, ".");
    json_t *member = json_object_getn(top, path, length);

    return path[length]           ? field_get(member, path + length + 1)
           : json_is_null(member) ? NULL
                                  : member;
}

const char *field_text(const json_t *top, const char *path)
{
    const char *text = json_string_value(field_get(top, path));

    return text && *text ? text : NULL;
}

/* An object that loses its last field goes too. */
int field_set(json_t *top, const char *path, json_t *value)
{
    json_auto_t *owned = value;

    if (!path)
        return 0;
    size_t length = strcspn(path, ".");
    if (path[length]) {
        json_t *inner = json_object_getn(top, path, length);

        if (!owned && !json_is_object(inner))
            return 0;
        NEED(inner = json_is_object(inner) ? json_incref(inner) : json_object());
        value = TAKE(owned);
        owned = inner;
        TRY(field_set(inner, path + length + 1, value));
    }
    if (owned && (!path[length] || json_object_size(owned)))
        NEED(json_object_setn(top, path, length, owned) == 0);
    else
        json_object_deln(top, path, length);
    return 0;
}

int64_t token_expiry(const char *token)
{
    SCOPED_ARENA scratch = {0};
    const char *start = strchr(token, '.');
    char *claims = start ? arena_strndup(&scratch, start + 1, strcspn(start + 1, ".")) : NULL;
    json_auto_t *parsed = NULL;
    struct blob plain;

    for (char *at = claims; at && (at = strpbrk(at, "-_"));)
        *at = *at == '-' ? '+' : '/';
    if (!claims || base64_decode(&scratch, claims, &plain) < 0 || fields_parse(plain, &parsed) < 0)
        return 0;
    return (int64_t)(json_count(parsed, "exp") % (1ULL << 40));
}
