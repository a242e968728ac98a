#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define HINTS_MAX 8

bool is_system_path(const char *path)
{
    static const char *const folders[] = {"/usr",   "/etc",    "/bin",  "/sbin", "/lib",  "/lib32",
                                          "/lib64", "/libx32", "/boot", "/dev",  "/proc", "/sys"};
    static const char *const projects[] = {"/usr/src", "/usr/local/src", "/dev/shm"};

    ARRAY_EACH (folder, projects)
        if (path_within(path, *folder))
            return false;
    ARRAY_EACH (folder, folders)
        if (path_within(path, *folder))
            return true;
    return text_is(path, "/") || text_is(path, "/var") || text_is(path, "/var/lib") ||
           text_is(path, "/run");
}

const char *absolute_path(struct arena *arena, const struct caller *caller, const char *text)
{
    if (path_within(text, "~"))
        return arena_printf(arena, "%s%s", caller->home, text + 1);
    return path_join(arena, caller->cwd, text);
}

bool resolved_is_writable(const struct resolved *resolved, const char *path)
{
    VEC_EACH (folder, &resolved->writable)
        if (path_within(path, *folder))
            return true;
    return false;
}

bool resolver_may_be_planted(const struct resolver *resolver, const char *path)
{
    return resolved_is_writable(&resolver->out, path);
}

int resolver_derive(struct resolver *resolver, enum rule_kind kind, const char *label,
                    const char *text)
{
    return policy_add_rule(resolver->policy, (struct rule){kind, text, {LAYER_BASELINE, label}});
}

int resolver_add(struct resolver *resolver, struct path_rule rule)
{
    NEED(rule.path);
    return VEC_PUSH(resolver->arena, &resolver->out.paths, rule);
}

uint8_t resolver_write_effects(const struct resolver *resolver)
{
    bool runs = policy_value(resolver->policy, SETTING_EXEC_WRITABLE);

    return EFFECTS_WRITE | (runs ? EFFECTS_EXEC : 0);
}

int resolver_add_links(struct resolver *resolver, const struct location *location, uint16_t rule)
{
    VEC_EACH (link, &location->links)
        TRY(resolver_add(resolver, (struct path_rule){.path = link->path,
                                                      .content = link->target,
                                                      .type = S_IFLNK,
                                                      .place = PLACE_LINK,
                                                      .rule = rule}));
    return 0;
}

int resolver_show(struct resolver *resolver, const struct location *location, enum place place,
                  uint8_t effects, uint16_t rule)
{
    TRY(resolver_add_links(resolver, location, rule));
    return resolver_add(resolver, (struct path_rule){.path = location->path,
                                                     .type = location->type,
                                                     .place = place,
                                                     .rule = rule,
                                                     .effects = effects});
}

int resolver_restrict(struct resolver *resolver, const struct location *location,
                      enum bly_effect effect, uint16_t rule)
{
    struct path_rule made = {.rule = rule, .effects = EFFECT(BLY_READONLY), .type = S_IFLNK};

    /* A symlink that could be replaced would let the name mean something else. */
    VEC_EACH (link, &location->links) {
        made.path = link->path;
        TRY(resolver_add(resolver, made));
    }
    /* The sandbox could make such a folder searchable again, with the target unmasked in it. */
    if (location->blocked)
        TRY(resolver_add(resolver, (struct path_rule){.path = location->blocked,
                                                      .type = S_IFDIR,
                                                      .rule = rule,
                                                      .hidden = true}));
    made.path = location->path;
    made.type = location->type;
    made.effects = EFFECT(effect);
    return resolver_add(resolver, made);
}

bool resolver_may_change(const struct resolver *resolver, const struct location *location)
{
    bool exposed = resolver_may_be_planted(resolver, location->path);

    VEC_EACH (link, &location->links)
        exposed |= resolver_may_be_planted(resolver, link->path);
    return exposed;
}

int resolver_protect(struct resolver *resolver, const struct location *location, uint16_t rule)
{
    return resolver_may_change(resolver, location)
               ? resolver_restrict(resolver, location, BLY_READONLY, rule)
               : 0;
}

static bool can_be_made(struct arena *arena, const char *path)
{
    while (path && !type_at(path, ""))
        path = path_parent(arena, path);
    return path && S_ISDIR(type_at(path, "")) &&
           looked_at(path, faccessat(AT_FDCWD, path, W_OK | X_OK, AT_EACCESS)) == 0;
}

int resolver_make_if_missing(struct resolver *resolver, struct location *location)
{
    if (location->type || location->blocked || !can_be_made(resolver->arena, location->path))
        return 0;
    location->type = S_IFDIR;
    return VEC_PUSH(resolver->arena, &resolver->out.missing, location->path);
}

static bool shows(const path_rules *paths, const char *path, bool grants_only)
{
    VEC_EACH (rule, paths) {
        bool counts = grants_only ? rule->place == PLACE_GRANT : place_is_host(rule->place);

        if (counts && rule->type && path_within(path, rule->path))
            return true;
    }
    return false;
}

bool resolved_shows(const struct resolved *resolved, const char *path)
{
    return shows(&resolved->paths, path, false);
}

const struct path_rule *resolved_place(const struct resolved *resolved, const char *path)
{
    const struct path_rule *nearest = NULL;

    VEC_EACH (rule, &resolved->paths)
        if (rule->place != PLACE_NONE && rule->type && path_within(path, rule->path) &&
            (!nearest || !path_within(nearest->path, rule->path)))
            nearest = rule;
    return nearest;
}

bool resolver_grants(const struct resolver *resolver, const char *path)
{
    return shows(&resolver->out.paths, path, true);
}

bool resolver_runs(const struct resolver *resolver, const char *path)
{
    VEC_EACH (rule, &resolver->out.paths)
        if ((rule->effects & EFFECT(BLY_EXEC)) && !rule->pattern && path_within(path, rule->path) &&
            resolved_shows(&resolver->out, rule->path))
            return true;
    return false;
}

int resolver_warn(struct resolver *resolver, const char *sentence)
{
    NEED(sentence);
    return strings_have(&resolver->out.warnings, sentence)
               ? 0
               : VEC_PUSH(resolver->arena, &resolver->out.warnings, sentence);
}

int resolver_hint(struct resolver *resolver, struct hint hint)
{
    NEED(hint.text);
    VEC_EACH (earlier, &resolver->out.hints)
        if (text_is(earlier->text, hint.text))
            return 0;
    return resolver->out.hints.count == HINTS_MAX
               ? 0
               : VEC_PUSH(resolver->arena, &resolver->out.hints, hint);
}

bool resolver_keeps_cwd(const struct resolver *resolver)
{
    return resolver_grants(resolver, resolver->caller->cwd);
}

int resolve(struct policy *policy, const struct caller *caller, const struct request *request,
            struct resolved *out)
{
    struct resolver resolver = {.arena = policy->arena,
                                .policy = policy,
                                .caller = caller,
                                .image = &request->image,
                                .egress = request->egress,
                                .home = caller->home};
    struct location home;

    ACCESS_FILES_AS(caller->uid, caller->gid);
    TRY(locate(resolver.arena, caller->home, NULL, &home));
    resolver.out.home = resolver.hosts_home = home.path;
    if (request->home)
        resolver.out.home = resolver.home = request->home;
    resolver.out.image = request->image;
    resolver.out.other_users = request->other_users;
    TRY(resolve_image_home(&resolver));
    TRY(resolve_rules(&resolver));
    TRY(resolve_home(&resolver));
    TRY(resolve_git(&resolver, request));
    TRY(resolve_cwd(&resolver, request->wants_entry));
    if (request->command)
        TRY(resolve_command(&resolver, request->command));
    if (!request->image.root) {
        TRY(resolve_virtualenvs(&resolver));
        TRY(resolve_path_toolchains(&resolver));
        TRY(resolve_shadowed(&resolver));
    }
    TRY(resolve_hidden_files(&resolver));
    TRY(resolve_git_user(&resolver, request));
    TRY(resolve_own_files(&resolver, request));
    TRY(resolve_stores(&resolver, request));
    TRY(resolver_add_links(&resolver, &home, BLY_RULE_PASSAGE));
    TRY(resolve_secrets(&resolver));
    TRY(resolve_network(&resolver));
    TRY(resolve_private(&resolver));
    if (request->image.layers)
        TRY(resolve_layers(&resolver));
    else if (request->image.root)
        TRY(resolve_root_folder(&resolver));
    TRY(resolve_environment(&resolver));
    path_rules_sort(&resolver.out.paths);
    *out = resolver.out;
    return 0;
}

static bool shows_link(const void *context, const char *path)
{
    const struct resolved *resolved = context;

    VEC_EACH (rule, &resolved->paths)
        if (rule->place == PLACE_LINK && text_is(rule->path, path))
            return true;
    return resolved_shows(resolved, path);
}

int resolve_target(struct arena *arena, const struct resolved *resolved,
                   const struct caller *caller, const char *text, const char **out)
{
    const char *path = absolute_path(arena, caller, text);
    struct location location;

    NEED(path);
    TRY(locate(arena, path, &(struct link_filter){shows_link, resolved}, &location));
    if (resolved->image.root && !resolved_shows(resolved, location.path))
        TRY(locate_below(arena, resolved->image.root, path, &location));
    *out = location.path;
    return 0;
}
