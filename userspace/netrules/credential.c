#include "netrules/credential.h"

#include <ctype.h>

#include "base/text.h"

#define NAME_LETTERS_MAX 256

/* A name is compared by its letters alone, so api_key, apiKey and X-API-Key all end in "key". */
static const char *const credential_words[] = {
    "key", "keyid",         "token",          "secret",     "password",    "passwd",
    "pwd", "passphrase",    "auth",           "credential", "credentials", "bearer",
    "jwt", "authorization", "authentication", "signature",  "jsessionid",  "sessid",
};

/* These count only at the very end: X-Session-Id labels a conversation, and logs nobody in. */
static const char *const credential_endings[] = {"session", "sig", "pass", "appid"};

/* What ordinary clients send for paging, retries and the like. */
static const char *const harmless_endings[] = {
    "websocketkey",    "idempotencykey", "idempotencytoken", "pagetoken",
    "nexttoken",       "synctoken",      "sortkey",          "continuationtoken",
    "paginationtoken", "partitionkey",   "rowkey",           "startkey",
    "endkey",          "cachekey",       "npmauthtype",      "npmsession",
};

static bool ends_with_any(const char *text, const char *const *endings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_ends_with(text, endings[i]))
            return true;
    return false;
}

bool credential_is_named(struct blob name)
{
    char letters[NAME_LETTERS_MAX + 1] = "";
    size_t count = 0;
    bool named = false;

    for (size_t at = 0; at < name.size;) {
        int character = percent_decode_next(name, &at);

        /* Servers differ in where such a name ends. */
        if (iscntrl(character) || count == NAME_LETTERS_MAX)
            return true;
        if (isalpha(character))
            letters[count++] = (char)tolower(character);
        if (!isalpha(character) || at == name.size)
            named |= ends_with_any(letters, credential_words, COUNT(credential_words));
    }
    return (named || ends_with_any(letters, credential_endings, COUNT(credential_endings))) &&
           !ends_with_any(letters, harmless_endings, COUNT(harmless_endings));
}

bool credential_is_own(struct blob value, const strings *placeholders)
{
    for (size_t i = 0; i < placeholders->count; i++)
        if (strlen(placeholders->at[i]) == value.size &&
            memcmp(placeholders->at[i], value.data, value.size) == 0)
            return true;
    return value.size == 0;
}

/* Gives the next letter or digit in lower case, or 0 at the end. */
static int take_alphanumeric(struct blob text, size_t *at)
{
    while (*at < text.size) {
        int character = percent_decode_next(text, at);

        if (isalnum(character))
            return tolower(character);
    }
    return 0;
}

/* Some servers read App.Id, app%5Fid and app_id[] as app_id. */
static bool could_mean(struct blob name, struct blob other)
{
    size_t at = 0, other_at = 0;

    for (int next; (next = take_alphanumeric(name, &at)) == take_alphanumeric(other, &other_at);)
        if (!next)
            return true;
    return false;
}

/* Some servers divide parameters at ';' too, and to the others it is part of a value. */
bool credential_in_target(const char *target, const char *declared, const strings *placeholders)
{
    for (const char *at = strpbrk(target, "?;"); at; at = strpbrk(at, "?;&")) {
        struct blob name = {at + 1, strcspn(at + 1, "=?;&")};

        at += 1 + name.size;
        if (*at == '=' &&
            (credential_is_named(name) || (declared && could_mean(name, blob_of(declared)))) &&
            !credential_is_own((struct blob){at + 1, strcspn(at + 1, "&")}, placeholders))
            return true;
    }
    return false;
}
