#include "base/shell_word.h"

#include "base/text.h"

const char *shell_word(struct arena *arena, const char *text)
{
    static const char plain[] = LETTERS_AND_DIGITS "/._-+:@=,";

    if (text[strspn(text, plain)] == '\0')
        return text;
    char *quoted = arena_alloc(arena, strlen(text) * 5 + 3, 1), *out = quoted;
    if (!quoted)
        return NULL;
    *out++ = '\'';
    for (; *text; text++)
        out = *text == '\'' ? stpcpy(out, "'\"'\"'") : mempcpy(out, text, 1);
    *out = '\'';
    return quoted;
}

/* The length of the character at `at`, or 0 if it needs a star. */
static size_t spelt_length(const char *at, bool is_pattern)
{
    uint32_t point;
    size_t length = text_character(at, &point);

    if (!length || !character_is_harmless(point) || strchr(is_pattern ? "*\\{?[" : "*\\{", *at))
        return 0;
    bool is_space = point == ' ' || point == 0xa0;
    return (is_space && !at[length]) || (text_after(at, ", ") && strchr("*./~", at[2])) ? 0
                                                                                        : length;
}

const char *rule_word(struct arena *arena, const char *path)
{
    char *pattern = arena_alloc(arena, strlen(path) + 1, 1), *out = pattern;
    const char *at = path;
    size_t length;

    while (*at && (length = spelt_length(at, false)))
        at += length;
    if (!*at || !pattern)
        return pattern ? shell_word(arena, path) : NULL;
    for (at = path; *at; at += length ?: 1) {
        if ((length = spelt_length(at, true)))
            out = mempcpy(out, at, length);
        else if (out == pattern || out[-1] != '*')
            *out++ = '*';
    }
    return shell_word(arena, pattern);
}
