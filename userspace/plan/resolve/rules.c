/* The file and exec rules of a policy and its baseline, as rules on real paths. */
#include <limits.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"
#include "plan/resolve/scan.h"
#include "policy/compile/compile.h"
#include "policy/rule_text.h"

#define MATCHES_MAX 10000
#define OWN_PATHS 64 /* about how many paths a sandbox has that no rule names */

/* A written rule, split where its first wildcard starts. */
struct target {
    struct resolver *resolver;
    struct listings *listings; /* several of the baseline's patterns start in /etc */
    struct rule rule;
    uint16_t number;
    const char *path; /* absolute, up to the wildcard */
    struct location location;
    const char *pattern; /* null if there is no wildcard */
    bool floats;
    const struct link *planted; /* a symlink on the way that a sandbox could have made */
    size_t matches;
};

static int locate_target(struct target *target)
{
    struct resolver *resolver = target->resolver;
    struct rule_text text;

    TRY(rule_text_split(resolver->arena, &target->rule, &text));
    target->floats = text.floats;
    /* Alone, a double star would mean this folder, and a restriction applies in every grant. */
    target->pattern = text.floats && !text.pattern ? "**/*" : text.pattern;
    NEED(target->path = absolute_path(resolver->arena, resolver->caller, text.start));
    return locate_with_memo(resolver->arena, target->path, &resolver->folders, &target->location);
}

static int add_gap(struct target *target, bool without_lsm, const char *limit)
{
    return VEC_PUSH(target->resolver->arena, &target->resolver->out.gaps,
                    (struct gap){target->number, without_lsm, limit, NULL});
}

static int add_restriction(struct target *target)
{
    bool denies = target->rule.kind != RULE_READONLY;
    enum bly_effect effect = denies ? BLY_DENY : BLY_READONLY;
    struct path_rule rule = {
        .path = target->location.path, .pattern = target->pattern, .rule = target->number};

    VEC_EACH (link, &target->location.links)
        if (path_within(link->path, "/proc"))
            return fail(EINVAL, "%s differs for each process; use a pattern like /proc/*/maps",
                        link->path);
    if (!target->pattern)
        return resolver_restrict(target->resolver, &target->location, effect, target->number);
    if (target->floats) {
        rule.path = "/";
        effect = denies ? BLY_DENY_GRANTED : BLY_READONLY_GRANTED;
    }
    rule.effects = EFFECT(effect);
    return resolver_add(target->resolver, rule);
}

static uint8_t effects_of(const struct target *target, mode_t type)
{
    switch (target->rule.kind) {
    case RULE_WRITE:
        return resolver_write_effects(target->resolver);
    case RULE_EXEC_ALLOW:
        return EFFECTS_EXEC;
    case RULE_SYSTEM_PROGRAMS:
        return policy_value(target->resolver->policy, SETTING_EXEC_SYSTEM) ? EFFECTS_EXEC
                                                                           : EFFECTS_READ;
    case RULE_SYSTEM_LIBRARIES:
        return EFFECTS_LOAD;
    case RULE_SYSTEM_DEVICES:
        return S_ISCHR(type) ? EFFECTS_WRITE : S_ISDIR(type) ? EFFECTS_READ : 0;
    default:
        return EFFECTS_READ;
    }
}

static int check_grantable(const struct target *target, const char *path)
{
    if (path_within(path, "/proc") || path_within(path, "/dev/pts") || text_is(path, "/dev"))
        return fail(EPERM, "the host's %s cannot be granted; the sandbox has its own", path);
    if (target->rule.kind == RULE_WRITE && path_within(path, "/sys"))
        return fail(EPERM, "%s controls the host's kernel, and can be granted only to read", path);
    return 0;
}

static int grant(struct target *target, const struct location *location);

/* The sandbox has its own root folder, so a grant of / grants each entry of the host's. */
static int grant_root(struct target *target)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, "/");

    if (!dir)
        return fail_errno("cannot list /");
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        const char *path = path_join(target->resolver->arena, "/", entry->d_name);
        struct location location;

        NEED(path);
        if (text_has_word("/proc /sys /dev /tmp " WORKSPACE, ' ', path))
            continue;
        TRY(locate(target->resolver->arena, path, NULL, &location));
        if (location.links.count)
            TRY(resolver_add_links(target->resolver, &location, target->number));
        else
            TRY(grant(target, &location));
    }
    return 0;
}

/* An extension, or a hidden name that ends as the files of settings and histories do. */
static bool is_named_like_file(const char *name)
{
    const char *dot = strrchr(name + 1, '.');

    if (dot)
        return strpbrk(dot, LOWER_CASE) && strlen(dot) <= 8 &&
               !text_has_word(".d .git .out .tmp .cache", ' ', dot);
    return *name == '.' && (text_ends_with(name, "rc") || text_ends_with(name, "history") ||
                            text_ends_with(name, "gitconfig") || text_is(name, ".env"));
}

static int warn_of_covering(const struct target *target, const char *path)
{
    struct resolver *resolver = target->resolver;
    struct location own = {0};

    if (resolver->image->root)
        TRY(resolver_locate_system(resolver, path, &own));
    if (!own.type)
        return 0;
    return resolver_warn(
        resolver,
        arena_printf(resolver->arena,
                     "%s: the host has no %s, so an empty folder of the host's covers the "
                     "image's; to change the image's own, leave the grant out%s",
                     target->rule.origin.label, path,
                     resolver->image->writable ? "" : " and add --writable-root"));
}

static int grant_missing(struct target *target, struct location location)
{
    struct resolver *resolver = target->resolver;
    enum rule_kind kind = target->rule.kind;
    bool in_writable = resolver_may_be_planted(resolver, location.path);
    const char *parent = path_parent(resolver->arena, location.path);
    enum place place = PLACE_NONE;

    NEED(parent);
    if (location.blocked)
        return fail(EACCES, "the folder %s may not be searched", location.blocked);
    if (kind == RULE_EXEC_ALLOW && in_writable) {
        place = PLACE_GRANT;
    } else if (kind == RULE_WRITE && !in_writable && !path_within(location.path, WORKSPACE)) {
        if (!S_ISDIR(type_at(parent, "")))
            return add_gap(target, false, "neither it nor its folder exists, so it grants nothing");
        place = PLACE_GRANT;
        TRY(VEC_PUSH(resolver->arena, &resolver->out.writable, location.path));
        TRY(warn_of_covering(target, location.path));
        if (is_named_like_file(path_name(location.path)))
            TRY(resolver_warn(
                resolver,
                arena_printf(
                    resolver->arena,
                    "%s does not exist, so it is made as a folder; for a file, first run: touch %s",
                    location.path, shell_word(resolver->arena, location.path) ?: "")));
    }
    if (place == PLACE_GRANT) {
        location.type = S_IFDIR;
        TRY(VEC_PUSH(resolver->arena, &resolver->out.missing, location.path));
    }
    return resolver_show(resolver, &location, place, effects_of(target, 0), target->number);
}

static int grant(struct target *target, const struct location *location)
{
    struct resolver *resolver = target->resolver;
    uint8_t effects = effects_of(target, location->type);
    enum rule_kind kind = target->rule.kind;

    if (target->rule.origin.layer == LAYER_BASELINE) {
        if (!location->type || !effects)
            return 0;
        return resolver_show(resolver, location, PLACE_SYSTEM, effects, target->number);
    }
    if (text_is(location->path, "/"))
        return grant_root(target);
    TRY(check_grantable(target, location->path));
    /* "--exec /tmp" means the sandbox's own. Only in a preset does /var/tmp too. */
    if (kind == RULE_EXEC_ALLOW && resolver_is_scratch(resolver, location->path) &&
        (target->rule.origin.layer == LAYER_PRESET || !text_is(location->path, "/var/tmp")))
        return resolver_show(resolver, location, PLACE_NONE, effects, target->number);
    if (!location->type)
        return grant_missing(target, *location);
    if (kind == RULE_WRITE)
        TRY(VEC_PUSH(resolver->arena, &resolver->out.writable, location->path));
    return resolver_show(resolver, location, PLACE_GRANT, effects, target->number);
}

static int grant_match(void *context, const struct scan_hit *hit)
{
    struct target *target = context;
    struct location location = {.type = hit->type};

    if (hit->unreadable || hit->walk->match.broken || S_ISLNK(hit->type) || !hit->type)
        return SCAN_SKIP;
    if (++target->matches > MATCHES_MAX)
        return fail(E2BIG, "it matches more than %d paths; grant their folder", MATCHES_MAX);
    NEED(location.path = arena_strdup(target->resolver->arena, hit->path));
    TRY(grant(target, &location));
    return SCAN_SKIP;
}

/* Only what exists can be mounted, so a pattern grants its present matches. */
static int grant_pattern(struct target *target)
{
    struct resolver *resolver = target->resolver;
    struct path_rule rule = {.path = target->location.path,
                             .pattern = target->pattern,
                             .rule = target->number,
                             .effects = EFFECT(BLY_EXEC) | EFFECT(BLY_MAP)};
    bool follows =
        target->rule.kind == RULE_EXEC_ALLOW && resolved_shows(&resolver->out, rule.path);
    SCOPED_ARENA scratch = {0};
    struct bly_table table;

    TRY(compile(&scratch, &(path_rules){&rule, 1, 1}, NULL, &table));
    TRY(resolver_add_links(resolver, &target->location, target->number));
    TRY(scan(&table, "", rule.path, target->listings, grant_match, target));
    if (follows)
        TRY(resolver_add(resolver, rule));
    if (target->rule.origin.layer == LAYER_BASELINE)
        return 0;
    return add_gap(target, follows, "a pattern grants only what it matches at the start");
}

/* The kernel opens the loader as it would a program, even where programs may not run. */
static int mark_loaders(struct resolver *resolver)
{
    static const char *const loaders[] = {
        "/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux.so.2",        "/lib/ld-musl-x86_64.so.1",
        "/lib/ld-linux-aarch64.so.1",  "/lib/ld-musl-aarch64.so.1",
    };
    struct location location;

    ARRAY_EACH (loader, loaders) {
        TRY(resolver_locate_system(resolver, *loader, &location));
        TRY(resolver_add(resolver, (struct path_rule){
                                       .path = location.path, .type = location.type, .loader = 1}));
    }
    return 0;
}

/* An earlier task could have turned ./build into a symlink to ~/.ssh. */
static int check_reach(const struct target *target, const struct link *link)
{
    const struct resolver *resolver = target->resolver;
    const char *path = target->location.path;

    if (target->rule.kind == RULE_WRITE ? resolver_may_be_planted(resolver, path)
                                        : resolved_shows(&resolver->out, path))
        return 0;
    return fail(EPERM,
                "%s is a symlink in a writable folder, so a sandbox could have made it, and "
                "it leads out to %s; if you mean that path, name it",
                link->path, path);
}

/* Returns 1 if the rule is about the image alone. A restriction applies there and on the host. */
static int resolve_in_image(const struct target *target)
{
    struct resolver *resolver = target->resolver;
    enum rule_kind kind = target->rule.kind;
    struct target inside = *target;

    if (target->floats ||
        !(rule_restricts(kind) || kind == RULE_EXEC_ALLOW || kind == RULE_SYSTEM_LIBRARIES))
        return 0;
    TRY(resolver_locate_system(resolver, target->path, &inside.location));
    if (rule_restricts(kind))
        return text_is(inside.location.path, target->location.path) && !inside.location.blocked
                   ? 0
                   : add_restriction(&inside);
    if (kind == RULE_EXEC_ALLOW && (*target->rule.text != '/' || !inside.location.type ||
                                    resolved_shows(&resolver->out, target->location.path)))
        return 0;
    if (target->pattern)
        return fail(ENOTSUP,
                    "a pattern cannot allow an image's programs; name them, or their folder");
    TRY(resolver_allow_in_image(resolver, &inside.location,
                                effects_of(target, inside.location.type), target->number));
    return 1;
}

/*
 * A preset shows nothing of the host but toolchains. Its paths let programs run where the sandbox
 * can see already, or in its private folders, and it passes over what this host lacks.
 */
static int resolve_preset_rule(struct target *target)
{
    struct resolver *resolver = target->resolver;
    const char *text = target->rule.text, *own = NULL;

    if (is_program_name(&target->rule)) {
        int result = resolve_allowed_program(resolver, text, target->number);

        return result == -ENOENT || result == -EPERM ? 0 : result;
    }
    if (text_after(text, "./") && !resolver_keeps_cwd(resolver))
        own = WORKSPACE;
    else if (text_after(text, "~/") && !resolved_shows(&resolver->out, resolver->out.home))
        own = resolver->out.home;
    if (own && !resolved_shows(&resolver->out, own))
        return resolver_add(
            resolver,
            (struct path_rule){.path = text[2] ? path_join(resolver->arena, own, text + 2) : own,
                               .rule = target->number,
                               .effects = EFFECTS_EXEC});
    if (resolver->image->root && is_system_path(target->path))
        return resolve_in_image(target);
    if (resolver_is_scratch(resolver, target->location.path) ||
        resolved_shows(&resolver->out, target->location.path))
        return grant(target, &target->location);
    return 0;
}

static int resolve_target_rule(struct target *target)
{
    if (is_program_name(&target->rule) && target->rule.kind == RULE_EXEC_ALLOW)
        return resolve_allowed_program(target->resolver, target->rule.text, target->number);
    if (is_program_name(&target->rule))
        return resolve_denied_program(target->resolver, target->rule.text, target->number);
    int done = target->resolver->image->root ? resolve_in_image(target) : 0;
    if (done != 0)
        return done < 0 ? done : 0;
    if (rule_restricts(target->rule.kind))
        return add_restriction(target);
    return target->pattern ? grant_pattern(target) : grant(target, &target->location);
}

typedef VEC(struct target) targets;

/* `written` is sorted. */
static bool lies_in_any(const strings *written, const char *path)
{
    char above[2 * PATH_MAX];

    snprintf(above, sizeof(above), "%s", path);
    for (char *slash; (slash = strrchr(above, '/')); *slash = '\0')
        if (strings_sorted_have(written, above))
            return true;
    return strings_sorted_have(written, "/");
}

static int find_planted_links(struct arena *arena, targets *all)
{
    strings written = {0};

    VEC_EACH (target, all)
        if (target->rule.kind == RULE_WRITE)
            TRY(VEC_PUSH(arena, &written, target->location.path));
    strings_sort(&written);
    VEC_EACH (target, all) {
        if (target->rule.origin.layer == LAYER_BASELINE || rule_restricts(target->rule.kind))
            continue;
        VEC_EACH (link, &target->location.links)
            if (!target->planted && lies_in_any(&written, link->path))
                target->planted = link;
    }
    return 0;
}

/* Each pass needs to know what those before it grant, whatever the order of the rules. */
enum pass {
    PASS_WRITE,
    PASS_OTHER,
    PASS_EXEC,
    PASS_LINKED,
    PASS_PRESET,
    PASS_COUNT,
};

static int resolve_in_pass(struct target *target, enum pass pass)
{
    const struct link *link = target->planted;
    enum pass own = target->rule.kind == RULE_WRITE ? PASS_WRITE : PASS_OTHER;

    if (target->rule.origin.layer == LAYER_PRESET && target->rule.kind == RULE_EXEC_ALLOW &&
        !target->pattern)
        return pass == PASS_PRESET ? resolve_preset_rule(target) : 0;
    if (link || target->rule.kind == RULE_EXEC_ALLOW)
        own = link ? PASS_LINKED : PASS_EXEC;
    if (own != pass)
        return 0;
    if (link)
        TRY(check_reach(target, link));
    return resolve_target_rule(target);
}

/* A file that is granted by itself is a mount point. */
static int hint_at_lone_file(struct resolver *resolver, const char *path)
{
    const char *folder = path_parent(resolver->arena, path), *remedy;
    struct stat status;

    NEED(folder);
    if (stat(path, &status) < 0 || resolver_may_be_planted(resolver, folder))
        return 0;
    remedy = resolver_is_scratch(resolver, folder) || is_system_path(folder)
                 ? "keep it in a folder of its own, and grant that"
                 : arena_printf(resolver->arena, "grant its folder: add --write %s",
                                rule_word(resolver->arena, folder) ?: "");
    NEED(remedy);
    return resolver_hint(
        resolver,
        (struct hint){.text = arena_printf(resolver->arena,
                                           "%s is granted by itself, so it can be written but not "
                                           "saved by a rename; for that, %s",
                                           path, remedy),
                      .file = path,
                      .modified = status.st_mtim});
}

static int blame(const struct target *target, int result)
{
    return result < 0 ? fail_within(result, "%s", target->rule.origin.label) : 0;
}

int resolve_rules(struct resolver *resolver)
{
    size_t count = resolver->policy->rules.count;
    SCOPED_ARENA scratch = {0};
    struct listings listings = {.arena = &scratch};
    targets all = {0};

    TRY(folder_memo_init(resolver->arena, count, &resolver->folders));
    TRY(VEC_RESERVE(&scratch, &all, count));
    TRY(VEC_RESERVE(resolver->arena, &resolver->out.paths, count + OWN_PATHS));
    VEC_EACH (rule, &resolver->policy->rules) {
        struct target target = {.resolver = resolver,
                                .listings = &listings,
                                .rule = *rule,
                                .number = policy_rule_number(resolver->policy, rule)};

        if (rule_is_net(rule->kind) || hides_present_files(rule) ||
            (resolver->image->root &&
             (rule->kind == RULE_SYSTEM_PROGRAMS || rule->kind == RULE_SYSTEM_FILES)))
            continue;
        if (!is_program_name(rule))
            TRY(blame(&target, locate_target(&target)));
        TRY(VEC_PUSH(&scratch, &all, target));
    }
    TRY(find_planted_links(resolver->arena, &all));
    for (enum pass pass = 0; pass < PASS_COUNT; pass++)
        VEC_EACH (target, &all)
            TRY(blame(target, resolve_in_pass(target, pass)));
    VEC_EACH (target, &all)
        if (target->rule.kind == RULE_WRITE && S_ISREG(target->location.type))
            TRY(hint_at_lone_file(resolver, target->location.path));
    return policy_value(resolver->policy, SETTING_EXEC_SYSTEM) ? 0 : mark_loaders(resolver);
}
