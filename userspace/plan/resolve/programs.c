/* The command, and the exec rules that name a program. */
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

int resolve_command(struct resolver *resolver, const char *command)
{
    int rule = resolver_derive(resolver, RULE_EXEC_ALLOW, "baseline:toolchain", command);
    bool by_name = !strchr(command, '/');
    struct location location;
    const char *path;

    TRY(rule);
    if (by_name)
        TRY(resolver_find_on_path(resolver, command, &path));
    else
        NEED(path = path_join(resolver->arena, resolver->caller->cwd, command));
    if (!path)
        return 0;
    /* An image brings its own toolchains, and the host's would not run on it. */
    if (resolver->image->root)
        TRY(locate(resolver->arena, path, NULL, &location));
    else
        TRY(resolve_toolchain(resolver, path, rule, by_name, &location));

    /* A relative path that is not granted may name something copied to the workspace. */
    bool shown = resolved_shows(&resolver->out, location.path);
    bool moved = !text_is(resolver->out.cwd, resolver->caller->cwd);
    resolver->out.program = by_name || (shown && moved) ? path : command;
    resolver->out.real_program =
        location.type && (shown || !resolver->image->root) ? location.path : NULL;
    /* A detour such as "elsewhere/../bin" passes through folders that are not there inside. */
    if (shown && strstr(resolver->out.program, "../")) {
        NEED(path = path_parent(resolver->arena, path));
        TRY(locate(resolver->arena, path, NULL, &location));
        NEED(resolver->out.program = path_join(resolver->arena, location.path, path_name(command)));
    }
    return 0;
}

int resolve_allowed_program(struct resolver *resolver, const char *name, uint16_t rule)
{
    struct location location;
    const char *path;

    TRY(resolver_find_on_path(resolver, name, &path));
    if (!path && type_at(resolver->caller->cwd, name))
        return fail(ENOENT, "no program '%s' is on PATH; for the path here, write ./%s", name,
                    name);
    if (!path)
        return 0;
    if (resolver->image->root) {
        TRY(resolver_locate_system(resolver, path, &location));
        return resolver_allow_in_image(resolver, &location, EFFECTS_EXEC, rule);
    }
    TRY(resolve_toolchain(resolver, path, rule, true, &location));
    if (!resolved_shows(&resolver->out, location.path) && !is_system_path(location.path))
        return fail(EPERM, "%s leads out of a writable folder to %s; if you mean that, name it",
                    path, location.path);
    return resolver_show(resolver, &location, PLACE_SYSTEM, EFFECTS_EXEC, rule);
}

int resolve_denied_program(struct resolver *resolver, const char *name, uint16_t rule)
{
    const char *search =
        arena_printf(resolver->arena, SYSTEM_PATH ":%s", resolver_search_path(resolver));
    struct location location;
    strings folders = {0};

    TRY(resolver_list_path(resolver, search, &folders));
    VEC_EACH (folder, &folders) {
        const char *path = path_join(resolver->arena, *folder, name);

        NEED(path);
        TRY(resolver_locate_system(resolver, path, &location));
        if (!S_ISDIR(location.type) && !location.blocked)
            TRY(resolver_restrict(resolver, &location, BLY_DENY, rule));
    }
    return 0;
}
