#include "netrules/login_source.h"

#include "base/home_path.h"
#include "base/json.h"
#include "base/text.h"
#include "netrules/secret_source.h"
#include "netrules/url.h"

#define FIELD_DEPTH_MAX 8

static int check_field(const char *field)
{
    size_t depth = 0;

    for (const char *at = field; *at; at++)
        depth += *at == '.';
    if (!*field || *field == '.' || text_ends_with(field, ".") || strstr(field, "..") ||
        depth >= FIELD_DEPTH_MAX)
        return fail(EINVAL, "name a field of the file, as in tokens.access_token");
    return 0;
}

static int check_path(const char *text)
{
    SCOPED_ARENA scratch = {0};

    return home_path_parse(&scratch, text, &(struct home_path){0});
}

static int check_url(const char *text)
{
    struct url url;

    TRY(url_parse(text, &url));
    if (url.scheme != SCHEME_HTTPS || url.wildcard || *url.path != '/' || strpbrk(text, "?#* "))
        return fail(EINVAL, "give a URL such as https://auth.example.com/oauth/token");
    return 0;
}

static int check_encoding(const char *text)
{
    return text_has_word("form json", ' ', text) ? 0 : fail(EINVAL, "it is form or json");
}

static int read_text(struct arena *arena, const json_t *value, int (*check)(const char *),
                     const char **out)
{
    if (!json_is_string(value))
        return fail(EINVAL, "it needs a plain value");
    NEED(*out = arena_strdup(arena, json_string_value(value)));
    return check ? check(*out) : 0;
}

static int read_kept(struct arena *arena, const json_t *value, strings *out)
{
    const char *field;

    if (!json_is_array(value))
        return read_text(arena, value, check_field, &field) ?: VEC_PUSH(arena, out, field);
    JSON_EACH (item, value) {
        TRY(read_text(arena, item, check_field, &field));
        TRY(VEC_PUSH(arena, out, field));
    }
    return 0;
}

static int read_key(struct arena *arena, const char *name, const json_t *value,
                    struct login_source *out)
{
    const struct {
        const char *name, **text;
        int (*check)(const char *text);
    } keys[] = {
        {"variable", &out->variable, secret_name_check},
        {"file", &out->file, check_path},
        {"token", &out->token, check_field},
        {"refresh_token", &out->refresh_token, check_field},
        {"id_token", &out->id_token, check_field},
        {"expires_at", &out->expires_at, check_field},
        {"refreshed_at", &out->refreshed_at, check_field},
        {"keep", NULL, NULL},
        {"token_url", &out->token_url, check_url},
        {"client_id", &out->client_id, NULL},
        {"client_secret", &out->client_secret, NULL},
        {"encoding", &out->encoding, check_encoding},
        {"lock", &out->lock, check_path},
    };
    struct spelling spelling = {.typed = name};

    ARRAY_EACH (key, keys) {
        spelling_offer(&spelling, key->name);
        if (!text_is(key->name, name))
            continue;
        int result = key->text ? read_text(arena, value, key->check, key->text)
                               : read_kept(arena, value, &out->keep);
        return result < 0 ? fail_within(result, "%s", name) : 0;
    }
    return fail(EINVAL, "unknown key '%.40s' in a login; did you mean '%s'?", name,
                spelling.nearest);
}

int login_source_parse(struct arena *arena, const char *json, struct login_source *out)
{
    json_auto_t *keys = json_loads(json, JSON_REJECT_DUPLICATES, NULL);
    const char *name;
    json_t *value;

    *out = (struct login_source){0};
    json_object_foreach (keys, name, value)
        TRY(read_key(arena, name, value, out));
    if (!out->file != !out->token || !(out->file || out->variable))
        return fail(EINVAL, "a login needs a 'file' and its 'token', or a 'variable', as in "
                            "from: {file: ~/.coder/auth.json, token: access_token}");
    if (!out->refresh_token != !out->token_url || (out->token_url && !out->file))
        return fail(EINVAL,
                    "to be refreshed, a login needs 'file', 'refresh_token' and 'token_url'");
    if (out->file && !strchr(out->file, '~'))
        return fail(EINVAL, "file: a login's file lies in your home, so start it with ~/");
    return 0;
}
