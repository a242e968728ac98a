/* What changes when an image takes the place of the host's system. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shared_tree.h"
#include "base/shortage.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define OTHER_HOME "/home/sandbox"
#define ROOTS_HOME "/root"
#define TEXT_BYTES_MAX (1 << 20)

const char *image_cache_path(struct arena *arena, const struct caller *caller)
{
    const char *cache = caller->privileged ? NULL : getenv("XDG_CACHE_HOME");

    if (caller_is_root(caller))
        return "/var/cache/bailey/images";
    if (cache && *cache == '/')
        return arena_printf(arena, "%s/bailey/images", cache);
    return arena_printf(arena, "%s/.cache/bailey/images", caller->home);
}

int resolver_locate_system(struct resolver *resolver, const char *path, struct location *out)
{
    if (resolver->image->root)
        return locate_below(resolver->arena, resolver->image->root, path, out);
    return locate(resolver->arena, path, NULL, out);
}

const char *resolver_search_path(const struct resolver *resolver)
{
    const char *path = resolver->image->root ? NULL : getenv("PATH");

    VEC_EACH (variable, &resolver->image->variables)
        path = text_after(*variable, "PATH=") ?: path;
    return path ?: SYSTEM_PATH;
}

const char *resolver_read_image(struct resolver *resolver, const char *path)
{
    SCOPED_FD root = looked_at(path, open(resolver->image->root, O_PATH | O_CLOEXEC));
    struct location file;
    struct blob text;

    if (root < 0 || resolver_locate_system(resolver, path, &file) < 0 || !S_ISREG(file.type) ||
        shared_tree_read(resolver->arena, root, file.path + 1, TEXT_BYTES_MAX, &text) < 0)
        return NULL;
    return text.data;
}

/* The home of the image's user, who is given by name or by number, and perhaps with a group. */
static const char *home_of_user(struct resolver *resolver)
{
    const char *user = resolver->image->user, *users = resolver_read_image(resolver, "/etc/passwd");
    char *lines = users && *user ? arena_strdup(resolver->arena, users) : NULL;

    user = arena_strndup(resolver->arena, user, strcspn(user, ":"));
    for (char *line; user && (line = strsep(&lines, "\n"));) {
        const char *fields[6];

        ARRAY_EACH (field, fields)
            *field = strsep(&line, ":") ?: "";
        if (text_is(fields[0], user) || text_is(fields[2], user))
            return fields[5];
    }
    return NULL;
}

static int take_images_home(struct resolver *resolver)
{
    const char *home = policy_is_root(resolver->policy) ? NULL : home_of_user(resolver);
    struct location location;

    VEC_EACH (variable, &resolver->image->variables)
        home = text_after(*variable, "HOME=") ?: home;
    TRY(resolver_locate_system(resolver, home && *home == '/' ? home : ROOTS_HOME, &location));
    resolver->out.home = resolver->home =
        is_system_path(location.path) && !S_ISDIR(location.type) ? ROOTS_HOME : location.path;
    return 0;
}

int resolve_image_home(struct resolver *resolver)
{
    const struct image *image = resolver->image;

    if (image->home)
        resolver->out.home = resolver->home = image->home;
    if (image->home || !image->root)
        return 0;
    if (image->writable)
        return take_images_home(resolver);
    /* Some images keep their tools in /root, which a private home would hide. */
    char *cursor = arena_strdup(resolver->arena, resolver_search_path(resolver));
    NEED(cursor);
    for (const char *folder; (folder = strsep(&cursor, ":"));)
        if (path_within(folder, resolver->out.home))
            resolver->out.home = resolver->home = OTHER_HOME;
    return 0;
}

/* An entry point expects its own folder, whatever is granted. */
int resolve_cwd(struct resolver *resolver, bool wants_entry)
{
    const struct image *image = resolver->image;
    bool is_granted = resolver_keeps_cwd(resolver);

    resolver->out.cwd = is_granted ? resolver->caller->cwd : WORKSPACE;
    if (wants_entry || (image->writable && !is_granted && *image->folder))
        NEED(resolver->out.cwd = path_join(resolver->arena, "/", image->folder));
    return 0;
}

/* Where only some programs may run, a task must not be able to put others in their place. */
int resolver_allow_in_image(struct resolver *resolver, const struct location *location,
                            uint8_t effects, uint16_t rule)
{
    if (resolver->image->writable && !policy_value(resolver->policy, SETTING_EXEC_SYSTEM) &&
        (S_ISREG(location->type) || effects == EFFECTS_LOAD))
        TRY(resolver_restrict(resolver, location, BLY_READONLY, rule));
    return resolver_add(
        resolver, (struct path_rule){.path = location->path, .rule = rule, .effects = effects});
}

uint8_t resolver_image_effects(const struct resolver *resolver)
{
    return (policy_value(resolver->policy, SETTING_EXEC_SYSTEM) ? EFFECTS_EXEC : EFFECTS_READ) |
           (resolver->image->writable ? EFFECTS_WRITE : 0);
}

/* A folder of another user's could hold anything, and root inside could open it. */
static bool is_closed(struct resolver *resolver, const char *root, const struct path_rule *rule)
{
    const char *path = arena_printf(resolver->arena, "%s%s", root, rule->path);

    return S_ISDIR(rule->type) && (!path || faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) < 0);
}

int resolver_retype(struct resolver *resolver, const char *root)
{
    VEC_EACH (rule, &resolver->out.paths) {
        bool is_link = rule->place == PLACE_LINK && !path_within(rule->path, "/dev");
        struct location location;

        if ((rule->place != PLACE_NONE && !is_link) || rule->pattern ||
            resolved_shows(&resolver->out, rule->path) ||
            (!resolver->image->root &&
             (is_link || !path_within_any(rule->path, &resolver->out.scratch))))
            continue;
        TRY(locate_below(resolver->arena, root, rule->path, &location));
        if (is_link && !location.type)
            continue;
        rule->place = PLACE_NONE;
        rule->type = location.links.count ? 0 : location.type;
        rule->hidden &= resolver->image->layers && is_closed(resolver, root, rule);
    }
    return 0;
}
