#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/resolver.h"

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

static bool is_writable(const struct resolved *resolved, const char *path)
{
    VEC_EACH (folder, &resolved->writable)
        if (path_within(path, *folder))
            return true;
    return false;
}

bool resolver_may_be_planted(const struct resolver *resolver, const char *path)
{
    return is_writable(&resolver->out, path);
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

int resolver_protect(struct resolver *resolver, const struct location *location, uint16_t rule)
{
    bool exposed = resolver_may_be_planted(resolver, location->path);

    VEC_EACH (link, &location->links)
        exposed |= resolver_may_be_planted(resolver, link->path);
    return exposed ? resolver_restrict(resolver, location, BLY_READONLY, rule) : 0;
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

bool resolver_keeps_cwd(const struct resolver *resolver)
{
    return shows(&resolver->out.paths, resolver->caller->cwd, true);
}

static int locate_text(struct resolver *resolver, const char *text, struct location *out)
{
    const char *path = path_join(resolver->arena, resolver->caller->cwd, text);

    NEED(path);
    return locate(resolver->arena, path, NULL, out);
}

int resolve_own_path(struct arena *arena, const struct resolved *resolved,
                     const struct caller *caller, const char *text, struct location *out)
{
    const char *path = path_join(arena, caller->cwd, text);

    NEED(path);
    TRY(locate(arena, path, NULL, out));
    VEC_EACH (link, &out->links)
        if (is_writable(resolved, link->path))
            return fail(EPERM, "%s is a symlink that a sandbox could have made; name the real path",
                        link->path);
    return 0;
}

/* What bailey writes with the caller's rights must not be steered or edited by a sandbox. */
static int resolve_output(struct resolver *resolver, enum output output, const char *text)
{
    struct location location;

    TRY(resolve_own_path(resolver->arena, &resolver->out, resolver->caller, text, &location));
    resolver->out.outputs[output] = location.path;
    /* What /dev/stdout leads to can be opened only by that name. */
    VEC_EACH (link, &location.links) {
        if (!path_within(link->path, "/proc"))
            continue;
        resolver->out.outputs[output] = text;
        resolver->out.output_is_descriptor[output] = true;
    }
    if (output == OUTPUT_FOLDER || !resolver_may_be_planted(resolver, location.path))
        return 0;
    if (location.type && !S_ISREG(location.type))
        return fail(EINVAL, "%s is not a regular file", location.path);

    int rule = resolver_derive(resolver, RULE_READONLY, "baseline:records", "bailey's records");
    TRY(rule);
    location.type = S_IFREG;
    return resolver_restrict(resolver, &location, BLY_READONLY, rule);
}

/* A task that could write an image, or the cache, would choose the system of later tasks. */
static int protect_images(struct resolver *resolver)
{
    const char *paths[] = {image_cache_path(resolver->arena, resolver->caller),
                           resolver->image->source};
    struct location location;

    NEED(paths[0]);
    if (paths[1])
        TRY(resolve_own_path(resolver->arena, &resolver->out, resolver->caller, paths[1],
                             &location));
    ARRAY_EACH (path, paths) {
        if (!*path || !resolver->out.writable.count ||
            locate_text(resolver, *path, &location) < 0 || !location.type ||
            !resolver_may_be_planted(resolver, location.path))
            continue;
        int rule = resolver_derive(resolver, RULE_READONLY, "baseline:images", location.path);
        TRY(rule);
        TRY(resolver_protect(resolver, &location, rule));
    }
    return 0;
}

static int protect_own_files(struct resolver *resolver, const struct request *request)
{
    struct location location;
    int rule = resolver_derive(resolver, RULE_READONLY, "baseline:policy", "loaded policies");

    TRY(rule);
    VEC_EACH (file, &resolver->policy->files) {
        TRY(locate_text(resolver, *file, &location));
        TRY(resolver_protect(resolver, &location, rule));
    }
    for (int output = 0; output < OUTPUT_COUNT; output++)
        if (request->outputs[output])
            TRY(resolve_output(resolver, output, request->outputs[output]));
    if (!request->state_folder)
        return 0;
    TRY(locate_text(resolver, request->state_folder, &location));
    if (!resolved_shows(&resolver->out, location.path))
        return 0;
    rule = resolver_derive(resolver, RULE_DENY, "baseline:state", "bailey's state");
    TRY(rule);
    return resolver_restrict(resolver, &location, BLY_DENY, rule);
}

/* A later value for a name replaces an earlier one. */
static int set_variable(struct resolver *resolver, const char *name, const char *value)
{
    strings *environment = &resolver->out.environment;
    const char *entry = value ? arena_printf(resolver->arena, "%s=%s", name, value) : "";

    NEED(entry);
    if (!value)
        return 0;
    VEC_EACH (old, environment) {
        if (strncmp(*old, entry, strlen(name) + 1) == 0) {
            *old = entry;
            return 0;
        }
    }
    return VEC_PUSH(resolver->arena, environment, entry);
}

static int set_entries(struct resolver *resolver, const strings *entries)
{
    VEC_EACH (entry, entries) {
        size_t length = strcspn(*entry, "=");
        const char *name = arena_strndup(resolver->arena, *entry, length);

        NEED(name);
        TRY(set_variable(resolver, name, *entry + length + 1));
    }
    return 0;
}

static int resolve_environment(struct resolver *resolver)
{
    TRY(set_variable(resolver, "PATH", resolver_search_path(resolver)));
    TRY(set_variable(resolver, "LANG", getenv("LANG")));
    TRY(set_entries(resolver, &resolver->image->variables));
    TRY(set_variable(resolver, "TERM", getenv("TERM")));
    TRY(set_variable(resolver, "HOME", resolver->home));
    TRY(set_entries(resolver, &resolver->variables));
    VEC_EACH (variable, &resolver->policy->variables)
        TRY(set_variable(resolver, variable->name,
                         variable->value ? variable->value : getenv(variable->name)));
    return 0;
}

int resolve(struct policy *policy, const struct caller *caller, const struct request *request,
            struct resolved *out)
{
    struct resolver resolver = {.arena = policy->arena,
                                .policy = policy,
                                .caller = caller,
                                .image = &request->image,
                                .home = caller->home};
    struct location home;

    ACCESS_FILES_AS(caller->uid, caller->gid);
    TRY(locate(resolver.arena, caller->home, NULL, &home));
    resolver.out.home = home.path;
    resolver.out.image_root = request->image.root;
    if (request->image.root)
        TRY(resolve_image_home(&resolver));
    TRY(resolve_rules(&resolver));
    TRY(resolve_git(&resolver));
    resolver.out.cwd = resolver_keeps_cwd(&resolver) ? caller->cwd : WORKSPACE;
    if (request->command)
        TRY(resolve_command(&resolver, request->command));
    TRY(protect_own_files(&resolver, request));
    TRY(protect_images(&resolver));
    TRY(resolve_reviews(&resolver, request));
    TRY(resolver_add_links(&resolver, &home, BLY_RULE_PASSAGE));
    TRY(resolve_network(&resolver, request));
    TRY(resolve_private(&resolver));
    if (request->image.root)
        TRY(resolve_image(&resolver));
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
    if (resolved->image_root && !resolved_shows(resolved, location.path))
        TRY(locate_below(arena, resolved->image_root, path, &location));
    *out = location.path;
    return 0;
}
