#include "sandbox/settings_keys.h"

#include <sys/param.h>

#include "base/text.h"
#include "netrules/credential.h"

#define NAME_LETTERS LETTERS_AND_DIGITS "_-"
#define KEY_LETTERS NAME_LETTERS "+/=.~:"
#define KEY_SIZE_MIN 16
#define NAMES_SHOWN_MAX 200

/* The length of the key that runs up to `quote`, or 0. A path or a variable's name is none. */
static size_t key_length(const char *value, char quote)
{
    size_t scheme = text_after(value, "Bearer ") ? 7 : text_after(value, "Basic ") ? 6 : 0;
    size_t length = scheme + strspn(value + scheme, KEY_LETTERS);

    if (value[length] != quote || length < KEY_SIZE_MIN || strchr("/~.", *value) ||
        text_after(value, "https:") || strspn(value, UPPER_CASE "_") == length)
        return 0;
    return length;
}

/* What follows the quote that opens a name's value, or null. An argument's may be the next item. */
static const char *value_after(const char *name, size_t length)
{
    const char *at = name + length + strspn(name + length, "\"' \t");

    if (!*at || !strchr(text_after(name, "--") ? ":=," : ":=", *at))
        return NULL;
    at += 1 + strspn(at + 1, " \t\r\n");
    return *at == '"' || *at == '\'' ? at + 1 : NULL;
}

int settings_drop_keys(struct arena *arena, struct blob *text, const char **names)
{
    char *copy = arena_alloc(arena, text->size + 1, 1), *end = copy;
    const char *done = text->data, *limit = text->data + text->size;
    size_t length;

    NEED(copy);
    *names = NULL;
    for (const char *at = done; at < limit; at = MAX(at + (length ?: 1), done)) {
        length = strspn(at, NAME_LETTERS);
        const char *value = length ? value_after(at, length) : NULL;
        size_t size = value ? key_length(value, value[-1]) : 0;

        if (!size || !credential_is_named((struct blob){at, length}))
            continue;
        end = mempcpy(end, done, value - done);
        done = value + size;
        if (!*names || strlen(*names) < NAMES_SHOWN_MAX)
            NEED(*names = arena_printf(arena, "%s%s%.*s", *names ?: "", *names ? ", " : "",
                                       (int)MIN(length, NAMES_SHOWN_MAX), at));
    }
    end = mempcpy(end, done, limit - done);
    *text = (struct blob){copy, end - copy};
    return 0;
}
