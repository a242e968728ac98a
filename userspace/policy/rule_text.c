#include "policy/rule_text.h"

#include "base/path.h"
#include "base/text.h"

bool is_program_name(const struct rule *rule)
{
    return (rule->kind == RULE_EXEC_ALLOW || rule->kind == RULE_EXEC_DENY) &&
           !strpbrk(rule->text, "/*") && !text_has_word(". .. ~", ' ', rule->text);
}

/* Drops what adds nothing: "." and empty names, and a final "**", since rules cover all below. */
static int tidy_pattern(struct arena *arena, const char *text, const char **out)
{
    char *pattern = arena_alloc(arena, strlen(text) + 1, 1), *end = pattern, *kept = pattern;

    NEED(pattern);
    for (size_t length; (length = path_next(&text)); text += length) {
        if (length == 2 && text_after(text, ".."))
            return fail(EINVAL, "'..' cannot follow a wildcard");
        if (length == 1 && *text == '.')
            continue;
        if (end > pattern)
            *end++ = '/';
        end = mempcpy(end, text, length);
        if (length == 1 || strspn(text, "*") != length)
            kept = end;
    }
    *kept = '\0';
    *out = *pattern ? pattern : NULL;
    return 0;
}

int rule_text_split(struct arena *arena, const struct rule *rule, struct rule_text *out)
{
    const char *text = rule->text, *star = strchr(text, '*');
    struct rule_text split = {.start = text};

    if (star) {
        const char *slash = memrchr(text, '/', star - text), *rest = slash ? slash + 1 : text;

        TRY(tidy_pattern(arena, rest, &split.pattern));
        NEED(split.start = arena_strndup(arena, text, rest - text));
        split.floats = text_after(text, "**") && rule_restricts(rule->kind);
    }
    *out = split;
    return 0;
}
