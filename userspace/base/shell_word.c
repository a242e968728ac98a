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
