/* A private home that lasts, and the files that a policy imports or creates. */
#include <sha2.h>
#include <sys/stat.h>

#include "base/home_path.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"
#include "policy/values.h"

#define PROJECT_NAME_MAX 32
#define PROJECT_HASH_DIGITS 8

/* The folder's name is for people, and the hash of its path tells namesakes apart. */
static char *name_project(struct arena *arena, const char *folder)
{
    char hash[SHA256_DIGEST_STRING_LENGTH];
    char *name =
        arena_printf(arena, "%.*s-%.*s", PROJECT_NAME_MAX, path_name(folder), PROJECT_HASH_DIGITS,
                     SHA256Data((const uint8_t *)folder, strlen(folder), hash));

    for (char *at = name; at && *at; at++)
        if (!strchr(HOME_NAME_LETTERS, *at) || (at == name && strchr(".-", *at)))
            *at = '_';
    return name;
}

static int locate_home(struct resolver *resolver, const char *name)
{
    struct arena *arena = resolver->arena;
    struct lasting_home *home = &resolver->out.lasting;
    const char *mark = strstr(name, HOME_PROJECT),
               *store = home_store_path(arena, resolver->caller);
    const char *project = name_project(arena, resolver->caller->cwd);
    struct location location;

    NEED(store && project);
    if (mark)
        NEED(name = arena_printf(arena, "%.*s%s%s", (int)(mark - name), name, project,
                                 mark + strlen(HOME_PROJECT)));
    if (is_system_path(resolver->out.home) || resolved_shows(&resolver->out, resolver->out.home))
        return fail(EINVAL,
                    "a private home cannot take the place of %s, which the sandbox is shown; "
                    "grant a project's folder, and not all of that one",
                    resolver->out.home);
    TRY(resolve_own_path(arena, &resolver->out, resolver->caller, store, &location));
    home->name = name;
    NEED(home->folder = path_join(arena, location.path, name));
    NEED(home->files = path_join(arena, home->folder, HOME_FILES));
    return 0;
}

int resolver_need_home(const struct resolver *resolver, const char *text)
{
    if (resolver->out.lasting.name)
        return 0;
    return fail(EINVAL, "%s needs a private home that lasts; add --home NAME, or the key 'home'",
                text);
}

/* It lies at its own path, as a grant does. Where the program looks elsewhere, a symlink leads on.
 */
static int show_import(struct resolver *resolver, const struct supplied_file *file,
                       struct location location, const char *inside)
{
    int rule = resolver_derive(resolver, RULE_READ, "baseline:import", file->path);
    struct link link = {inside, location.path};

    TRY(rule);
    location.links.at = &link;
    location.links.count = !text_is(inside, location.path);
    /* It must not take rights from a grant that shows it already. */
    if (resolved_shows(&resolver->out, location.path))
        return resolver_add_links(resolver, &location, rule);
    return resolver_show(resolver, &location, PLACE_GRANT, EFFECTS_EXEC, rule);
}

static int supply(struct resolver *resolver, const struct supplied_file *file)
{
    struct home_path path;
    struct location location;

    TRY(home_path_parse(resolver->arena, file->path, &path));
    struct home_file own = {.path = home_path_below(&path), .content = file->content};
    const char *host = home_path_on_host(resolver->arena, &path, resolver->caller->home);
    const char *inside =
        own.path ? path_join(resolver->arena, resolver->out.home, own.path) : path.usual;

    NEED(host && inside);
    if (own.path)
        TRY(resolver_need_home(resolver, file->path));
    if (file->content && !own.path)
        return resolver_create_file(resolver, inside, file->content);
    if (!file->content) {
        TRY(resolve_own_path(resolver->arena, &resolver->out, resolver->caller, host, &location));
        if (S_ISDIR(location.type) || (S_ISREG(location.type) && !own.path))
            return show_import(resolver, file, location, inside);
        own.source = S_ISREG(location.type) ? location.path : NULL;
    }
    return own.path ? VEC_PUSH(resolver->arena, &resolver->out.lasting.supplied, own) : 0;
}

int resolve_home(struct resolver *resolver)
{
    const struct setting *home = &resolver->policy->settings[SETTING_HOME];
    int result = home->text ? locate_home(resolver, home->text) : 0;

    if (result < 0)
        return fail_within(result, "%s", home->origin.label);
    VEC_EACH (file, &resolver->policy->supplied)
        if ((result = supply(resolver, file)) < 0)
            return fail_within(result, "%s", file->origin.label);
    return 0;
}
