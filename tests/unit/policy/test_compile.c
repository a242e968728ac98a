#include "../unit.h"

#include "../../reference_match.h"
#include "base/path.h"
#include "policy/compile/compile.h"
#include "policy/compile/decide.h"

static const char *const names[] = {"a", "b", "ab", "a.b", "sixteen-bytes-ab", "sixteen-bytes-aba"};
static const char *const wildcards[] = {"*", "**", "a*", "*b", "*a*", "**b", "a**"};

static const char *random_path(struct arena *arena, uint64_t *seed, unsigned most, bool wild)
{
    const char *path = "";

    for (unsigned count = 1 + pick(seed, most); count; count--)
        path = arena_printf(arena, "%s/%s", path,
                            wild && pick(seed, 2) ? wildcards[pick(seed, COUNT(wildcards))]
                                                  : names[pick(seed, COUNT(names))]);
    return path;
}

static void random_rules(struct arena *arena, uint64_t *seed, path_rules *rules,
                         struct bly_table *table)
{
    static const uint8_t kinds[] = {EFFECTS_READ, EFFECTS_WRITE,        EFFECTS_WRITE,
                                    EFFECTS_EXEC, EFFECT(BLY_READONLY), EFFECT(BLY_DENY)};

    for (unsigned count = 2 + pick(seed, 8); count; count--) {
        struct path_rule rule = {.rule = BLY_RULE_FIRST + count,
                                 .effects = kinds[pick(seed, COUNT(kinds))]};
        bool grants_access = rule.effects == EFFECTS_READ || rule.effects == EFFECTS_WRITE;

        rule.path = pick(seed, 4) ? random_path(arena, seed, grants_access ? 1 : 3, false) : "/";
        if (!grants_access && pick(seed, 2))
            rule.pattern = random_path(arena, seed, 3, true) + 1;
        assert_ok(VEC_PUSH(arena, rules, rule));
    }
    path_rules_sort(rules);
    assert_ok(compile(arena, rules, NULL, table));
}

static bool covers(const struct path_rule *rule, const char *path)
{
    const char *rest = path + strlen(rule->path);

    if (!path_within(path, rule->path))
        return false;
    return !rule->pattern || (path_next(&rest) && reference_covers(rule->pattern, rest, true));
}

static bool reference_allows(const path_rules *rules, const char *path, enum bly_effect wanted)
{
    unsigned effects = 0;

    VEC_EACH (rule, rules)
        effects |= covers(rule, path) ? rule->effects : 0;
    if (effects & (EFFECT(BLY_DENY) | (wanted == BLY_WRITE ? EFFECT(BLY_READONLY) : 0)))
        return false;
    return effects & EFFECT(wanted);
}

TEST(the_table_means_what_the_rules_say)
{
    for (uint64_t round = 0; round < 1000; round++) {
        SCOPED_ARENA arena = {0};
        uint64_t seed = round;
        path_rules rules = {0};
        struct bly_table table;

        random_rules(&arena, &seed, &rules, &table);
        for (int question = 0; question < 60; question++) {
            const char *path = random_path(&arena, &seed, 6, false);
            enum bly_effect wanted = pick(&seed, 3);
            struct bly_verdict verdict = decide_path(&table, path, wanted);

            assert_int_equal(verdict.allowed, reference_allows(&rules, path, wanted));
            VEC_EACH (rule, &rules)
                assert_true(rule->rule != verdict.rule || covers(rule, path));
        }
    }
}

static struct bly_table table_that_denies(struct arena *arena, const char *const *patterns)
{
    path_rules rules = {0};
    struct bly_table table;

    assert_ok(
        VEC_PUSH(arena, &rules,
                 (struct path_rule){.path = "/", .rule = BLY_RULE_FIRST, .effects = EFFECTS_READ}));
    for (; *patterns; patterns++)
        assert_ok(VEC_PUSH(arena, &rules,
                           (struct path_rule){.path = "/",
                                              .pattern = *patterns,
                                              .rule = BLY_RULE_FIRST + 1,
                                              .effects = EFFECT(BLY_DENY)}));
    assert_ok(compile(arena, &rules, NULL, &table));
    return table;
}

TEST(most_names_pass_the_sieve_of_usual_patterns)
{
    SCOPED_ARENA arena = {0};
    struct bly_table table =
        table_that_denies(&arena, (const char *[]){"**/.env*", "**/*.pem", NULL});
    struct path_walk walk = walk_begin(&table);

    assert_true(walk.match.rests);
    assert_false(bly_sieve_holds(walk.sieve, 's', 'c'));
    assert_false(bly_sieve_holds(walk.sieve, 'n', 's'));
    assert_true(bly_sieve_holds(walk.sieve, '.', 'l'));
    assert_true(bly_sieve_holds(walk.sieve, 'k', 'm'));
}

TEST(the_sieve_lets_no_match_through_whatever_its_bytes)
{
    for (int byte = 1; byte < 256; byte++) {
        SCOPED_ARENA arena = {0};

        if (byte == '/' || byte == '*')
            continue;
        struct bly_table table = table_that_denies(
            &arena, (const char *[]){arena_printf(&arena, "**/%c_*", byte),
                                     arena_printf(&arena, "**/*_%c", byte), NULL});
        for (int other = 1; other < 256; other++) {
            if (other == '/' || other == '_')
                continue;
            assert_int_equal(
                decide_path(&table, arena_printf(&arena, "/a/%c_xx/b", other), BLY_READ).allowed,
                other != byte);
            assert_int_equal(
                decide_path(&table, arena_printf(&arena, "/a/xx_%c/b", other), BLY_READ).allowed,
                other != byte);
        }
    }
}

static bool may_move(const struct bly_table *table, const char *from, const char *to)
{
    struct path_walk walks[] = {walk_path(table, from), walk_path(table, to)};
    struct bly_match old = walk_result(&walks[0]), new = walk_result(&walks[1]);
    struct bly_end ends[2];

    bly_end_of(&old, &ends[0]);
    bly_end_of(&new, &ends[1]);
    return bly_decide(&old, BLY_WRITE).allowed && bly_decide(&new, BLY_WRITE).allowed &&
           bly_decide_move(&ends[0], &ends[1], true).allowed;
}

TEST(a_move_that_is_allowed_gains_nothing_and_plants_nothing)
{
    unsigned moves = 0;

    for (uint64_t round = 0; round < 1000; round++) {
        SCOPED_ARENA arena = {0};
        uint64_t seed = round;
        path_rules rules = {0};
        struct bly_table table;

        random_rules(&arena, &seed, &rules, &table);
        for (int question = 0; question < 100; question++) {
            const char *from = random_path(&arena, &seed, 3, false);
            const char *to = random_path(&arena, &seed, 3, false);
            const char *below = random_path(&arena, &seed, 3, false);

            if (!may_move(&table, from, to))
                continue;
            moves++;
            from = arena_printf(&arena, "%s%s", from, below);
            to = arena_printf(&arena, "%s%s", to, below);
            for (enum bly_effect wanted = BLY_READ; wanted <= BLY_WRITE; wanted++)
                assert_int_equal(reference_allows(&rules, from, wanted),
                                 reference_allows(&rules, to, wanted));
            assert_true(reference_allows(&rules, from, BLY_EXEC) ||
                        !reference_allows(&rules, to, BLY_EXEC));
        }
    }
    assert_true(moves > 1000);
}

static int compile_many(const char *before, const char *after, int count)
{
    SCOPED_ARENA arena = {0};
    path_rules rules = {0};
    struct bly_table table;
    uint64_t seed = 1;

    for (int i = 0; i < count; i++) {
        const char *pattern = arena_printf(&arena, "%s%x%s", before, pick(&seed, 1 << 20), after);

        assert_ok(VEC_PUSH(&arena, &rules,
                           (struct path_rule){.path = "/",
                                              .pattern = pattern,
                                              .rule = BLY_RULE_FIRST + i,
                                              .effects = EFFECT(BLY_DENY)}));
    }
    return compile(&arena, &rules, NULL, &table);
}

TEST(many_patterns_fit_and_too_many_are_refused)
{
    assert_ok(compile_many("**/*", "*", 200));
    assert_ok(compile_many("**/*.", "", 2000));
    assert_refused(compile_many("**/", "/**/x", 40), "budget of 32768");
}

TEST(a_table_that_cannot_be_read_allows_nothing)
{
    SCOPED_ARENA arena = {0};
    struct path_rule everything = {.path = "/", .rule = BLY_RULE_FIRST, .effects = EFFECTS_READ};
    struct bly_table table;

    assert_ok(compile(&arena, &(path_rules){&everything, 1, 1}, NULL, &table));
    assert_true(decide_path(&table, "/a", BLY_READ).allowed);
    table.page_count = 0;
    assert_false(decide_path(&table, "/a", BLY_READ).allowed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_means_what_the_rules_say),
        cmocka_unit_test(most_names_pass_the_sieve_of_usual_patterns),
        cmocka_unit_test(the_sieve_lets_no_match_through_whatever_its_bytes),
        cmocka_unit_test(a_move_that_is_allowed_gains_nothing_and_plants_nothing),
        cmocka_unit_test(many_patterns_fit_and_too_many_are_refused),
        cmocka_unit_test(a_table_that_cannot_be_read_allows_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
