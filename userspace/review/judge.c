/*
 * Decides which changes may be applied. Mounts cannot enforce a rule on a file that appears later,
 * and audit mode enforces few, so every rule is checked again here by the same matcher.
 */
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "policy/compile/compile.h"
#include "policy/compile/decide.h"
#include "review/git.h"
#include "review/host_settings.h"

static int compare_with_change(const void *path, const void *change)
{
    return path_compare(path, ((const struct change *)change)->path);
}

struct change *review_find(const struct review *review, const char *path)
{
    if (!review->changes.count)
        return NULL;
    return bsearch(path, review->changes.at, review->changes.count, sizeof(struct change),
                   compare_with_change);
}

struct change *review_find_parent(const struct review *review, const struct change *change)
{
    SCOPED_FREE char *parent = strndup(change->path, path_name(change->path) - change->path - 1);

    return parent ? review_find(review, parent) : NULL;
}

bool change_is_shown(const struct change *change)
{
    if (change->renamed)
        return change->after.mode;
    return !S_ISDIR(change->after.mode) || change->before.mode != change->after.mode;
}

bool change_alters_setting(const struct change *change)
{
    return change->is_setting && !S_ISDIR(change->after.mode ?: change->before.mode);
}

size_t review_count(const struct review *review)
{
    size_t count = 0;

    VEC_EACH (change, &review->changes)
        count += change_is_shown(change);
    return count;
}

int review_compile_restrictions(const struct review *review, struct bly_table *out)
{
    struct path_rule rule = {.place = PLACE_GRANT, .effects = EFFECTS_WRITE};
    path_rules rules = {0};

    if (review->restrictions.count >= UINT16_MAX - BLY_RULE_FIRST)
        return fail(E2BIG, "it has too many rules");
    rule.rule = BLY_RULE_PASSAGE;
    VEC_EACH (root, &review->roots) {
        rule.path = *root;
        TRY(VEC_PUSH(review->arena, &rules, rule));
    }
    /* The table has only the grants, so a pattern for every grant is one for every path. */
    VEC_EACH (restriction, &review->restrictions)
        TRY(VEC_PUSH(review->arena, &rules,
                     (struct path_rule){
                         .path = *restriction->path ? restriction->path : "/",
                         .pattern = *restriction->pattern ? restriction->pattern : NULL,
                         .effects = EFFECT(restriction->denies ? BLY_DENY : BLY_READONLY),
                         .rule = BLY_RULE_FIRST + (restriction - review->restrictions.at),
                     }));
    path_rules_sort(&rules);
    return compile(review->arena, &rules, NULL, out);
}

static int judge_by_rules(const struct review *review, const struct bly_table *table,
                          struct change *change)
{
    struct path_walk walk = walk_path(table, change->path);
    struct bly_match match = walk_result(&walk);
    struct bly_verdict verdict = bly_decide(&match, BLY_WRITE);

    /* In place of a folder above a protected name, a symlink would choose what that name holds. */
    if (verdict.allowed && S_ISLNK(change->after.mode) && match.found.guard)
        verdict = bly_deny(match.found.guard);
    if (verdict.allowed)
        return 0;
    if (verdict.rule < BLY_RULE_FIRST) {
        change->withheld = "its path has too many names";
        return 0;
    }
    NEED(change->withheld =
             arena_printf(review->arena, "%s protects it",
                          review->restrictions.at[verdict.rule - BLY_RULE_FIRST].label));
    return 0;
}

static bool is_ordinary(uint64_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

/* The version that appears or goes, where the change could be one end of a rename. */
static const struct version *movable(const struct change *change)
{
    const struct version *version = change->after.mode ? &change->after : &change->before;

    if ((change->before.mode && change->after.mode) || !*version->content)
        return NULL;
    return S_ISREG(version->mode) && version->size == 0 ? NULL : version;
}

static int compare_contents(const struct change *left, const struct change *right)
{
    const struct version *one = movable(left), *other = movable(right);

    return (S_ISLNK(one->mode) - S_ISLNK(other->mode)) ?: strcmp(one->content, other->content);
}

static int compare_movable(const void *left, const void *right)
{
    const struct change *one = *(struct change *const *)left;
    const struct change *other = *(struct change *const *)right;

    return compare_contents(one, other) ?: (one > other) - (one < other);
}

static int pair_renames(struct review *review)
{
    SCOPED_ARENA scratch = {0};
    VEC(struct change *) ends[2] = {{0}};

    VEC_EACH (change, &review->changes)
        if (movable(change))
            TRY(VEC_PUSH(&scratch, &ends[!!change->after.mode], change));
    ARRAY_EACH (end, ends)
        if (end->count)
            qsort(end->at, end->count, sizeof(struct change *), compare_movable);
    for (size_t gone = 0, made = 0; gone < ends[0].count && made < ends[1].count;) {
        struct change *from = ends[0].at[gone], *to = ends[1].at[made];
        int order = compare_contents(from, to);

        if (order == 0) {
            from->renamed = to;
            to->renamed = from;
        }
        gone += order <= 0;
        made += order >= 0;
    }
    return 0;
}

static bool withhold(struct change *change, const char *reason)
{
    if (!change || change->withheld)
        return false;
    change->withheld = reason;
    return true;
}

/* Half of a rename would lose a file, and a folder can neither go nor be missing while in use. */
static bool withhold_dependents(const struct review *review, struct change *change)
{
    struct change *parent = review_find_parent(review, change);
    bool more = false;

    if (parent && parent->withheld && !S_ISDIR(parent->before.mode))
        more |= withhold(change, parent->withheld);
    if (change->withheld)
        more |= withhold(change->renamed, change->withheld);
    if (change->withheld && parent && !S_ISDIR(parent->after.mode))
        more |= withhold(parent, change->withheld);
    return more;
}

int review_judge(struct review *review)
{
    struct bly_table table;

    TRY(review_compile_restrictions(review, &table));
    TRY(pair_renames(review));
    VEC_EACH (change, &review->changes) {
        TRY(judge_by_rules(review, &table, change));
        if (change->after.mode && !is_ordinary(change->after.mode))
            withhold(change, "it is not a file, a folder or a symlink");
    }
    TRY(UNLESS_SHORT(review_git_judge(review)));
    TRY(review_judge_settings(review));
    for (bool more = true; more;) {
        more = false;
        VEC_EACH (change, &review->changes)
            more |= withhold_dependents(review, change);
        for (size_t i = review->changes.count; more && i-- > 0;)
            withhold_dependents(review, &review->changes.at[i]);
    }
    return 0;
}
