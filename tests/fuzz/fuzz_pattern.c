/* A pattern and a path, on two lines: the automaton must agree with the plain matcher. */
#include "../reference_match.h"
#include "base/text.h"
#include "policy/compile/compile.h"
#include "policy/compile/decide.h"

static bool is_tidy(const char *text)
{
    return text && *text && *text != '/' && !text_ends_with(text, "/") && !strstr(text, "//");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    /* The plain matcher takes exponential time. */
    char *path = size > 0 && size < 40 ? arena_strndup(&arena, (const char *)data, size) : NULL;
    struct path_rule rule = {.path = "/",
                             .pattern = strsep(&path, "\n"),
                             .rule = BLY_RULE_FIRST,
                             .effects = EFFECTS_READ};
    struct bly_table table;

    if (!is_tidy(rule.pattern) || !is_tidy(path) ||
        compile(&arena, &(path_rules){&rule, 1, 1}, NULL, &table) < 0)
        return 0;
    if (decide_path(&table, path, BLY_READ).allowed != reference_covers(rule.pattern, path, true))
        abort();
    return 0;
}
