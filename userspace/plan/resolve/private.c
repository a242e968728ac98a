/* What a sandbox has of its own: empty folders, /proc, /dev and the place for its cgroups. */
#include <limits.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/host.h"
#include "plan/resolve/resolver.h"
#include "plan/substrate_traits.h"

#define VAR_TMP "/var/tmp"
#define TMP_SIZE (128ULL << 20)

struct scratch {
    const char *path, *label;
    uint64_t size;
};

#define SCRATCH_COUNT 5

static void list_scratch(const struct resolver *resolver, struct scratch list[SCRATCH_COUNT])
{
    uint64_t disk = policy_value(resolver->policy, SETTING_DISK);
    bool written = resolver->policy->settings[SETTING_DISK].origin.layer > LAYER_BASELINE;
    uint64_t temporary = written ? MAX(disk, TMP_SIZE) : TMP_SIZE;

    list[0] = (struct scratch){WORKSPACE, "baseline:workspace", disk};
    list[1] = (struct scratch){"/tmp", "baseline:tmp", temporary};
    list[2] = (struct scratch){"/dev/shm", "baseline:shm", temporary};
    list[3] = (struct scratch){resolver->out.home, "baseline:home", disk};
    list[4] = (struct scratch){VAR_TMP, "baseline:tmp", temporary};
}

bool resolver_is_scratch(const struct resolver *resolver, const char *path)
{
    struct scratch list[SCRATCH_COUNT];

    list_scratch(resolver, list);
    ARRAY_EACH (scratch, list)
        if (text_is(path, scratch->path))
            return true;
    return false;
}

static int add_private(struct resolver *resolver, const char *label, struct path_rule made)
{
    if (resolved_shows(&resolver->out, made.path))
        return 0;
    int rule = resolver_derive(resolver, RULE_PRIVATE, label, made.path);
    TRY(rule);
    made.rule = rule;
    return resolver_add(resolver, made);
}

/*
 * A writable folder above a read-only grant lets its named pipes be written under Landlock, and
 * would hide what an image keeps there. Policies count on that not being so for /var/tmp, which
 * then stays as it is.
 */
static bool must_leave_var_tmp(const struct resolver *resolver)
{
    const char *root = resolver->image->root;
    struct location own;

    VEC_EACH (rule, &resolver->out.paths)
        if (rule->place == PLACE_GRANT && !S_ISREG(rule->type) &&
            path_within(rule->path, VAR_TMP) && !resolver_may_be_planted(resolver, rule->path) &&
            !policy_value(resolver->policy, SETTING_PROJECT))
            return true;
    if (!root || locate_below(resolver->arena, root, VAR_TMP, &own) < 0 || !own.type)
        return root && type_at(root, "var") && !S_ISDIR(type_at(root, "var"));
    return own.links.count ||
           !folder_is_empty(AT_FDCWD, arena_printf(resolver->arena, "%s" VAR_TMP, root) ?: "");
}

static bool is_in_layers(const struct resolver *resolver, const char *path)
{
    bool is_home = text_is(path, resolver->out.home);

    if (is_home && resolver->out.lasting.name)
        return false;
    return resolver->image->writable
               ? !text_is(path, "/dev/shm")
               : resolver->image->restores && (is_home || text_is(path, WORKSPACE));
}

/* Under a writable root it is the image's own folder, or whatever the image's symlink leads to. */
static int add_layers_folder(struct resolver *resolver, const struct scratch *scratch)
{
    struct location own = {0};

    if (resolver->image->writable)
        TRY(resolver_locate_system(resolver, scratch->path, &own));
    else
        TRY(VEC_PUSH(resolver->arena, &resolver->out.scratch, scratch->path));
    if (own.links.count)
        return 0;
    return add_private(
        resolver, scratch->label,
        (struct path_rule){.path = scratch->path,
                           .type = S_IFDIR,
                           .place = PLACE_LAYERS,
                           .effects = resolver_write_effects(resolver) |
                                      (own.path ? resolver_image_effects(resolver) : 0)});
}

static int add_scratch(struct resolver *resolver)
{
    strings *made = &resolver->out.scratch;
    struct scratch list[SCRATCH_COUNT];

    list_scratch(resolver, list);
    ARRAY_EACH (scratch, list) {
        /* Some services have / or /dev/null for a home, and some have /tmp. */
        if (strings_have(made, scratch->path) || is_system_path(scratch->path) ||
            resolved_shows(&resolver->out, scratch->path))
            continue;
        if (is_in_layers(resolver, scratch->path)) {
            TRY(add_layers_folder(resolver, scratch));
            continue;
        }
        if (text_is(scratch->path, VAR_TMP) && must_leave_var_tmp(resolver))
            continue;
        TRY(add_private(resolver, scratch->label,
                        (struct path_rule){.path = scratch->path,
                                           .size = scratch->size,
                                           .type = S_IFDIR,
                                           .place = PLACE_SCRATCH,
                                           .effects = resolver_write_effects(resolver)}));
        TRY(VEC_PUSH(resolver->arena, made, scratch->path));
    }
    return 0;
}

/* The innermost private folder above `path`, or null. */
static const char *scratch_above(const struct resolved *resolved, const char *path)
{
    const char *nearest = NULL;

    VEC_EACH (folder, &resolved->scratch)
        if (path_within(path, *folder) && (!nearest || path_within(*folder, nearest)))
            nearest = *folder;
    return nearest && !text_is(nearest, path) ? nearest : NULL;
}

bool resolved_hides(const struct resolved *resolved, const char *path, bool writing)
{
    const char *scratch = scratch_above(resolved, path);
    char name[NAME_MAX + 1];

    if (!scratch || resolved_shows(resolved, path) || text_is(scratch, WORKSPACE))
        return false;
    const char *below = path + strlen(scratch);
    int length = (int)path_next(&below);
    snprintf(name, sizeof(name), "%.*s", length, below);
    return type_at(scratch, name) || (!writing && text_is(scratch, resolved->home));
}

/*
 * Each program keeps a folder of its own in these, so a grant of one says nothing of the others. In
 * a lasting home that goes for every hidden folder, where nothing vanishes.
 */
static bool is_xdg_folder(const struct resolver *resolver, const char *path)
{
    const char *in_home = text_after(path, resolver->out.home) ?: "?";

    return (resolver->out.lasting.name && text_after(in_home, "/.")) ||
           text_has_word("/.cache /.config /.local /.local/share /.local/state", ' ', in_home);
}

/*
 * With /tmp/job/out granted, a write to /tmp/job/notes would land in the private /tmp and vanish.
 * So the folders between a private folder and a grant are read-only.
 */
static int add_shell(struct resolver *resolver, const char *grant, strings *tried)
{
    const char *scratch = scratch_above(&resolver->out, grant);
    const char *path = scratch;

    do {
        const char *end = path ? strchr(grant + strlen(path) + 1, '/') : NULL;

        if (!end)
            return 0;
        NEED(path = arena_strndup(resolver->arena, grant, end - grant));
    } while (is_xdg_folder(resolver, path));
    if (strings_have(tried, path))
        return 0;
    TRY(VEC_PUSH(resolver->arena, tried, path));
    VEC_EACH (rule, &resolver->out.paths)
        if (rule->place != PLACE_NONE && text_is(rule->path, path))
            return 0;
    return resolver_add(resolver,
                        (struct path_rule){.path = path, .type = S_IFDIR, .place = PLACE_SHELL});
}

uint8_t resolver_own_file_effects(const struct resolver *resolver, const char *path)
{
    return resolver->image->writable && !resolved_shows(&resolver->out, path) ? EFFECTS_WRITE
                                                                              : EFFECTS_READ;
}

int resolver_make_up_file(struct resolver *resolver, const char *path, const char *text)
{
    return add_private(resolver, "baseline:etc",
                       (struct path_rule){.path = path,
                                          .content = text,
                                          .type = S_IFREG,
                                          .place = PLACE_FILE,
                                          .effects = resolver_own_file_effects(resolver, path)});
}

static int add_kernel_folders(struct resolver *resolver)
{
    struct location links = {0};
    struct link standard[] = {
        {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
        {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
        {"/dev/ptmx", "pts/ptmx"},
    };
    struct path_rule rule = {
        .path = "/proc", .type = S_IFDIR, .place = PLACE_PROC, .effects = EFFECTS_WRITE};

    TRY(add_private(resolver, "baseline:proc", rule));
    rule.path = "/dev/pts";
    rule.place = PLACE_DEVPTS;
    TRY(add_private(resolver, "baseline:devices", rule));
    links.links.at = standard;
    links.links.count = COUNT(standard);
    return resolver_add_links(resolver, &links, BLY_RULE_PASSAGE);
}

/*
 * gVisor has no cgroups to show, and a guest always shows its own. The default limit is more than
 * any runtime would choose.
 */
static int add_cgroup_folder(struct resolver *resolver)
{
    const struct policy *policy = resolver->policy;
    const struct substrate_traits *traits = policy_traits(policy);

    if (traits->own_kernel
            ? !traits->has_guest
            : !policy_value(policy, SETTING_MEMORY) && !policy_value(policy, SETTING_CPUS))
        return 0;
    resolver->out.shows_limits = !traits->has_guest && !resolved_shows(&resolver->out, CGROUP_ROOT);
    return add_private(
        resolver, "baseline:limits",
        (struct path_rule){
            .path = CGROUP_ROOT, .type = S_IFDIR, .place = PLACE_SHELL, .effects = EFFECTS_READ});
}

int resolve_private(struct resolver *resolver)
{
    size_t count = resolver->out.paths.count;
    strings shells = {0};

    TRY(add_scratch(resolver));
    for (size_t i = 0; i < count; i++)
        if (resolver->out.paths.at[i].place == PLACE_GRANT)
            TRY(add_shell(resolver, resolver->out.paths.at[i].path, &shells));
    TRY(resolve_etc_files(resolver));
    TRY(add_cgroup_folder(resolver));
    return add_kernel_folders(resolver);
}
