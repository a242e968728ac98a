#include "policy/compile/path_rule.h"

#include "base/path.h"

static int compare(const void *left, const void *right)
{
    const struct path_rule *a = left, *b = right;
    int order = path_compare(a->path, b->path);

    if (order == 0)
        order = (int)b->place - (int)a->place;
    return order ? order : a->rule - b->rule;
}

void path_rules_sort(path_rules *rules)
{
    if (rules->count > 1)
        qsort(rules->at, rules->count, sizeof(*rules->at), compare);
}
