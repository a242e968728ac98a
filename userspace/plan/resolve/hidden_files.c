/*
 * A preset hides a project's own files, and should break nothing else: not a package that ships a
 * file of that name, a virtual environment called .env, or a test that writes one. So its patterns
 * stand for the regular files that they match at the start, outside the folders of dependencies.
 */
#include <sys/stat.h>

#include "base/text.h"
#include "plan/resolve/resolver.h"
#include "plan/resolve/scan.h"
#include "policy/compile/compile.h"

static int hide_match(void *context, const struct scan_hit *hit)
{
    struct resolver *resolver = context;
    uint16_t rule = walk_result(hit->walk).found.rule[BLY_DENY];
    struct location file;

    if (hit->unreadable || hit->walk->match.broken || rule < BLY_RULE_FIRST ||
        !S_ISREG(type_at("", hit->path)))
        return SCAN_SKIP;
    TRY(locate(resolver->arena, hit->path, NULL, &file));
    if (resolver_grants(resolver, file.path))
        TRY(resolver_restrict(resolver, &file, BLY_DENY, rule));
    return SCAN_SKIP;
}

static int add_pattern(struct arena *arena, path_rules *patterns, const char *text, uint16_t rule)
{
    return VEC_PUSH(arena, patterns,
                    (struct path_rule){
                        .path = "/", .pattern = text, .rule = rule, .effects = EFFECT(BLY_DENY)});
}

int resolve_hidden_files(struct resolver *resolver)
{
    static const char *const passed_over[] = {"**/node_modules", "**/site-packages", "**/.git"};
    const char *covered = NULL;
    SCOPED_ARENA scratch = {0};
    path_rules patterns = {0}, grants = {0};
    struct bly_table table;

    VEC_EACH (rule, &resolver->policy->rules)
        if (hides_present_files(rule))
            TRY(add_pattern(&scratch, &patterns, rule->text,
                            policy_rule_number(resolver->policy, rule)));
    if (!patterns.count)
        return 0;
    ARRAY_EACH (name, passed_over)
        TRY(add_pattern(&scratch, &patterns, *name, BLY_RULE_DEFAULT));
    TRY(compile(&scratch, &patterns, NULL, &table));
    VEC_EACH (rule, &resolver->out.paths)
        if (rule->place == PLACE_GRANT && S_ISDIR(rule->type) && !is_system_path(rule->path))
            TRY(VEC_PUSH(&scratch, &grants, *rule));
    path_rules_sort(&grants);
    VEC_EACH (grant, &grants) {
        if (covered && path_within(grant->path, covered))
            continue;
        covered = grant->path;
        TRY(scan(&table, "", grant->path, NULL, hide_match, resolver));
    }
    return 0;
}
