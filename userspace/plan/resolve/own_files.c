/* Keeps a sandbox from what bailey itself reads and writes: policies, outputs, state and images. */
#include <sys/stat.h>

#include "base/path.h"
#include "plan/resolve/resolver.h"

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
        if (resolved_is_writable(resolved, link->path))
            return fail(EPERM, "%s is a symlink that a sandbox could have made; name the real path",
                        link->path);
    return 0;
}

/* What bailey writes with the caller's rights must not be redirected or edited by a sandbox. */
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
            locate_text(resolver, *path, &location) < 0 ||
            !resolver_may_change(resolver, &location))
            continue;
        if (resolver_may_be_planted(resolver, location.path))
            TRY(resolver_make_if_missing(resolver, &location));
        int rule = resolver_derive(resolver, RULE_READONLY, "baseline:images", location.path);
        TRY(rule);
        TRY(resolver_protect(resolver, &location, rule));
    }
    return 0;
}

static int protect_files(struct resolver *resolver, const struct request *request)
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

int resolve_own_files(struct resolver *resolver, const struct request *request)
{
    TRY(protect_files(resolver, request));
    return protect_images(resolver);
}
