/*
 * A virtual environment whose Python is missing looks broken, and uv then deletes it to make
 * another. So each one in a grant gets its base, or else is kept from being changed.
 */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define SEARCH_DEPTH 3
#define FOLDERS_MAX 2000

struct finder {
    struct resolver *resolver;
    size_t folders;
};

static int protect(struct resolver *resolver, const char *folder, const struct location *python)
{
    const char *base = path_parent(resolver->arena, python->path);
    int rule = resolver_derive(resolver, RULE_READONLY, "baseline:virtualenv", folder);

    TRY(rule);
    NEED(base);
    if (text_is(path_name(base), "bin"))
        NEED(base = path_parent(resolver->arena, base));
    TRY(resolver_restrict(resolver, &(struct location){folder, .type = S_IFDIR}, BLY_READONLY,
                          rule));
    return resolver_warn(
        resolver,
        arena_printf(
            resolver->arena,
            "%s is read-only inside, since its Python is not granted; if you trust that, add "
            "--exec %s",
            folder,
            rule_word(resolver->arena,
                      path_within(resolver->hosts_home, base) ? python->path : base)
                ?: ""));
}

static int add_virtualenv(struct resolver *resolver, const char *folder)
{
    const char *path = path_join(resolver->arena, folder, "bin/python");
    struct location python;

    NEED(path);
    if (!is_program(path))
        return 0;
    if (policy_value(resolver->policy, SETTING_EXEC_SYSTEM) || resolver_runs(resolver, folder)) {
        int rule = resolver_derive(resolver, RULE_EXEC_ALLOW, "baseline:toolchain", folder);

        TRY(rule);
        TRY(resolve_toolchain(resolver, path, rule, false, &python));
    }
    TRY(locate(resolver->arena, path, NULL, &python));
    if (resolved_shows(&resolver->out, python.path))
        return resolver_add_links(resolver, &python, BLY_RULE_PASSAGE);
    return resolver_may_be_planted(resolver, folder) ? protect(resolver, folder, &python) : 0;
}

static int search(struct finder *finder, const char *folder, unsigned depth_left)
{
    struct resolver *resolver = finder->resolver;
    const char *name = path_name(folder);
    struct stat status;

    if (type_at(folder, "pyvenv.cfg"))
        return add_virtualenv(resolver, folder);
    if (!depth_left ||
        (depth_left < SEARCH_DEPTH && (*name == '.' || text_is(name, "node_modules"))))
        return 0;
    /* Two links mean that it holds no folder. */
    SCOPED_DIR *dir = looked_at(folder, lstat(folder, &status)) < 0 || status.st_nlink == 2
                          ? NULL
                          : dir_open(AT_FDCWD, folder);
    strings below = {0};
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (!S_ISDIR(dir_entry_type(dir, entry)) ||
            (depth_left < SEARCH_DEPTH && !strstr(entry->d_name, "env") &&
             (depth_left == 1 || finder->folders++ > FOLDERS_MAX)))
            continue;
        const char *path = path_join(resolver->arena, folder, entry->d_name);
        NEED(path);
        TRY(VEC_PUSH(resolver->arena, &below, path));
    }
    VEC_EACH (path, &below)
        TRY(search(finder, *path, depth_left - 1));
    return 0;
}

int resolve_virtualenvs(struct resolver *resolver)
{
    struct finder finder = {resolver, 0};
    const char *cwd = resolver->caller->cwd;
    bool searched_cwd = false;

    for (size_t i = 0, count = resolver->out.paths.count; i < count; i++) {
        const struct path_rule rule = resolver->out.paths.at[i];
        bool writes = rule.effects & EFFECT(BLY_WRITE);

        if (rule.place != PLACE_GRANT || !S_ISDIR(rule.type) ||
            !(writes || (rule.effects & EFFECT(BLY_EXEC))) || is_system_path(rule.path))
            continue;
        bool deep = (writes && !text_is(path_name(rule.path), ".git")) || text_is(rule.path, cwd);
        if (!searched_cwd || !text_is(rule.path, cwd))
            TRY(search(&finder, rule.path, deep ? SEARCH_DEPTH : 0));
        searched_cwd |= text_is(rule.path, cwd);
    }
    return !searched_cwd && resolver_may_be_planted(resolver, cwd)
               ? search(&finder, cwd, SEARCH_DEPTH)
               : 0;
}
