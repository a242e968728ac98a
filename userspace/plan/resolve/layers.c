/* The overlay of an image's layers, or of a snapshot's, as the sandbox's root. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

static bool has_place(const struct resolver *resolver, const char *path)
{
    const struct path_rule *place = resolved_place(&resolver->out, path);

    return place && text_is(place->path, path);
}

/* A mount point is never made through a symlink, and to replace one would break the image. */
static int check_way(struct resolver *resolver, const char *path)
{
    const char *parent = path_parent(resolver->arena, path);
    struct location above;

    NEED(parent);
    TRY(resolver_locate_system(resolver, parent, &above));
    if (!above.links.count && (!above.type || S_ISDIR(above.type)))
        return 0;
    const struct path_rule *place = resolved_place(&resolver->out, parent);
    if (place && place->place != PLACE_LAYERS)
        return 0;
    return fail(ENOTDIR, "the sandbox needs %s, and the image's %s is not a folder", path,
                above.links.count ? above.links.at->path : above.path);
}

/*
 * Where the system's programs may not run, each entry of the root is a mount of its own and the
 * root itself is read-only. gVisor cannot be given a root that is noexec.
 */
static int add_entries(struct resolver *resolver, struct path_rule entry)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, resolver->image->root);

    entry.pinned = true;
    for (const struct dirent *found; dir && (found = dir_next(dir));) {
        NEED(entry.path = path_join(resolver->arena, "/", found->d_name));
        entry.type = dir_entry_type(dir, found);
        if ((S_ISDIR(entry.type) || S_ISREG(entry.type)) && !has_place(resolver, entry.path))
            TRY(resolver_add(resolver, entry));
    }
    return !dir || errno ? fail_errno("cannot list the image") : 0;
}

static int add_working_folder(struct resolver *resolver, struct path_rule folder)
{
    struct location location;

    TRY(resolver_locate_system(resolver, resolver->out.cwd, &location));
    const struct path_rule *place = resolved_place(&resolver->out, location.path);
    if (location.type || location.links.count || location.blocked ||
        (place && (place->place != PLACE_LAYERS || text_is(place->path, location.path))))
        return 0;
    folder.path = location.path;
    return resolver_add(resolver, folder);
}

int resolve_layers(struct resolver *resolver)
{
    static const char *const kernels[] = {"/dev", "/sys"};
    struct path_rule root = {.path = "/",
                             .type = S_IFDIR,
                             .place = PLACE_LAYERS,
                             .effects = resolver_image_effects(resolver)};

    TRY(resolver_retype(resolver, resolver->image->layers));
    if (!resolver->image->root)
        return 0;
    int rule = resolver_derive(resolver, RULE_SYSTEM_PROGRAMS, "baseline:image", "/");
    TRY(rule);
    root.rule = rule;
    ARRAY_EACH (path, kernels)
        if (!has_place(resolver, *path))
            TRY(resolver_add(resolver, (struct path_rule){
                                           .path = *path, .type = S_IFDIR, .place = PLACE_SHELL}));
    if (resolver->image->writable)
        TRY(add_working_folder(resolver, root));
    VEC_EACH (own, &resolver->out.paths)
        if (own->place != PLACE_NONE && own->type && !path_within(own->path, "/dev"))
            TRY(check_way(resolver, own->path));
    if (!policy_value(resolver->policy, SETTING_EXEC_SYSTEM)) {
        TRY(add_entries(resolver, root));
        root.effects = EFFECTS_READ;
    }
    return resolver_add(resolver, root);
}
