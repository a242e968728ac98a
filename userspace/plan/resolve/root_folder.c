/* A read-only root folder, which is mounted as it is and with no overlay. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

struct shower {
    struct resolver *resolver;
    size_t own; /* how many of the rules were there before the image's */
    uint16_t rule;
};

/* The sandbox's own place at `path`, or else one below it; or null. */
static const char *find_own(const struct shower *shower, const char *path)
{
    const struct path_rule *rules = shower->resolver->out.paths.at;
    const char *below = NULL;

    for (const struct path_rule *rule = rules; rule < rules + shower->own; rule++) {
        if (rule->place == PLACE_NONE || !rule->type || !path_within(rule->path, path))
            continue;
        if (text_is(rule->path, path))
            return path;
        below = rule->path;
    }
    return below;
}

static int show_entry(const struct shower *shower, DIR *dir, const char *path, mode_t type)
{
    struct resolver *resolver = shower->resolver;
    struct path_rule rule = {
        .path = path, .type = type, .place = PLACE_IMAGE, .rule = shower->rule};
    char target[PATH_MAX];

    if (S_ISLNK(type)) {
        ssize_t length = readlinkat(dirfd(dir), path_name(path), target, sizeof(target));

        if (length < 0)
            return fail_errno("cannot read the image's symlink %s", path);
        NEED(rule.content = arena_strndup(resolver->arena, target, length));
        rule.place = PLACE_LINK;
    } else if (S_ISDIR(type) || S_ISREG(type)) {
        rule.effects = resolver_image_effects(resolver);
    } else {
        return 0;
    }
    return resolver_add(resolver, rule);
}

/* It is never written, so a folder that must hold a mount point is shown entry by entry. */
static int show_folder(const struct shower *shower, int parent, const char *name,
                       const char *folder)
{
    SCOPED_DIR *dir = dir_open(parent, name);

    if (!dir)
        return fail_errno("cannot list the image's %s", folder);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        const char *path = path_join(shower->resolver->arena, folder, entry->d_name);
        mode_t type = dir_entry_type(dir, entry);

        NEED(path);
        const char *own = find_own(shower, path);
        if (own == path || text_has_word("/dev /proc /sys /.bailey", ' ', path))
            continue;
        if (own && !S_ISDIR(type))
            return fail(ENOTDIR, "the sandbox needs %s, and the image's %s is not a folder", own,
                        path);
        TRY(own ? show_folder(shower, dirfd(dir), entry->d_name, path)
                : show_entry(shower, dir, path, type));
    }
    return errno ? fail_errno("cannot list the image's %s", folder) : 0;
}

int resolve_root_folder(struct resolver *resolver)
{
    int rule = resolver_derive(resolver, RULE_SYSTEM_PROGRAMS, "baseline:image", "/");

    TRY(rule);
    TRY(resolver_retype(resolver, resolver->image->root));
    return show_folder(&(struct shower){resolver, resolver->out.paths.count, rule}, AT_FDCWD,
                       resolver->image->root, "/");
}
