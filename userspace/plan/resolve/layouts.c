/*
 * A program opens files beside it that nothing in it names, such as a standard library. This
 * decides how much of what lies around it is its installation, and is granted with it.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

/* An unknown prefix may be a project, with keys at its top, so only these are granted of it. */
#define PREFIX_PARTS "bin sbin lib lib64 libexec include share boot conf/logging"

/* How a toolchain's root is recognised, and its parts where the rest may be private. */
static const struct layout {
    const char *marks, *parts;
} layouts[] = {
    {"pyvenv.cfg", NULL},
    {"lib conda-meta", NULL},
    {"lib bin/python3", NULL},
    {"lib/node_modules", NULL},
    {"lib/rustlib", NULL},
    {"lib/modules", NULL},
    {"lib pkg/tool", NULL},
    {"Cellar opt", PREFIX_PARTS " Cellar opt"},
    {"host/fxr", "dotnet host shared sdk sdk-manifests packs templates metadata library-packs"},
};

struct step {
    struct resolver *resolver;
    uint16_t rule;
};

static bool is_granted(const struct resolver *resolver, const char *path)
{
    VEC_EACH (rule, &resolver->out.paths)
        if (rule->place == PLACE_SYSTEM && S_ISDIR(rule->type) && path_within(path, rule->path))
            return true;
    return false;
}

static int grant_toolchain(const struct step *step, const char *path)
{
    struct resolver *resolver = step->resolver;
    struct location location;

    NEED(path);
    TRY(locate(resolver->arena, path, NULL, &location));
    if (!location.type || path_within(resolver->hosts_home, location.path) ||
        resolver_may_be_planted(resolver, path))
        return 0;
    TRY(VEC_PUSH(resolver->arena, &resolver->toolchains, location.path));
    return resolver_show(resolver, &location, PLACE_SYSTEM, EFFECTS_EXEC, step->rule);
}

/* The versions that the nearest version file asks for, joined by colons; or null. */
static int read_version_file(struct resolver *resolver, const char *name, const char **out)
{
    static const char plain[] = LETTERS_AND_DIGITS "._-+";
    const char *folder = resolver->caller->cwd, *versions = NULL;
    char text[1024] = "", *cursor = text;

    while (!type_at(folder, name) && !text_is(folder, "/"))
        NEED(folder = path_parent(resolver->arena, folder));
    const char *path = path_join(resolver->arena, folder, name);
    NEED(path);
    if (file_read(AT_FDCWD, path, text, sizeof(text)) < 0 && errno != ENOENT)
        return negative_errno();
    for (char *line; (line = strsep(&cursor, "\n"));) {
        int length = (int)strspn(line += strspn(line, " \t"), plain);

        if (length > 0)
            NEED(versions = arena_printf(resolver->arena, "%s%s%.*s", versions ? versions : "",
                                         versions ? ":" : "", length, line));
    }
    *out = versions;
    return 0;
}

/* A shim picks its version from a variable or a file, which the sandbox may not see. */
static int keep_version(struct resolver *resolver, const char *root)
{
    static const struct {
        const char *manager, *variable, *file;
    } managers[] = {
        {"libexec/pyenv", "PYENV_VERSION", ".python-version"},
        {"libexec/rbenv", "RBENV_VERSION", ".ruby-version"},
        {"libexec/nodenv", "NODENV_VERSION", ".node-version"},
        {"libexec/goenv", "GOENV_VERSION", ".go-version"},
    };

    ARRAY_EACH (manager, managers) {
        const char *version = getenv(manager->variable);

        if (!type_at(root, manager->manager))
            continue;
        if (!version || !*version)
            TRY(read_version_file(resolver, manager->file, &version));
        TRY(resolver_set(resolver, &resolver->variables, manager->variable, version));
    }
    return 0;
}

/* ~/.cargo also holds registry tokens, so only its bin is granted. */
static int grant_rustup(const struct step *step, const char *bin)
{
    struct resolver *resolver = step->resolver;
    const char *home = getenv("RUSTUP_HOME");

    TRY(resolver_set(resolver, &resolver->variables, "RUSTUP_HOME", home));
    TRY(resolver_set(resolver, &resolver->variables, "RUSTUP_TOOLCHAIN",
                     getenv("RUSTUP_TOOLCHAIN")));
    TRY(grant_toolchain(step, bin));
    return grant_toolchain(step,
                           path_join(resolver->arena, resolver->hosts_home, home ?: ".rustup"));
}

static const struct layout *recognise(const char *root)
{
    ARRAY_EACH (layout, layouts) {
        char marks[32], *cursor = marks;
        const char *mark;

        snprintf(marks, sizeof(marks), "%s", layout->marks);
        while ((mark = strsep(&cursor, " ")) && type_at(root, mark))
            continue;
        if (!mark)
            return layout;
    }
    return NULL;
}

static int grant_parts(const struct step *step, const char *root, const char *parts)
{
    struct resolver *resolver = step->resolver;
    char *cursor = arena_strdup(resolver->arena, parts);

    NEED(cursor);
    for (const char *part; (part = strsep(&cursor, " "));) {
        const char *path = path_join(resolver->arena, root, part);
        struct stat status;

        NEED(path);
        if (lstat(path, &status) == 0 && !S_ISLNK(status.st_mode))
            TRY(grant_toolchain(step, path));
    }
    return VEC_PUSH(resolver->arena, &resolver->toolchains, root);
}

static bool holds_libraries(const char *folder)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (text_ends_with(entry->d_name, ".so"))
            return true;
    return false;
}

static bool is_project(const char *root)
{
    return type_at(root, ".git") || type_at(root, ".env");
}

/* Returns 1 if it has granted the whole of an installation. */
static int grant_root(const struct step *step, const char *root, bool in_prefix, bool trusted)
{
    const struct layout *layout = recognise(root);

    if (layout && !trusted && is_project(root) && !layout->parts)
        return 0;
    if (layout)
        return (layout->parts ? grant_parts(step, root, layout->parts)
                              : grant_toolchain(step, root))
                   ?: 1;
    if (!trusted)
        return 0;
    /* An application that is unpacked with its own libraries, as browsers are in /opt. */
    if (!in_prefix && !path_within(root, step->resolver->hosts_home) && holds_libraries(root) &&
        !is_project(root))
        return grant_toolchain(step, root) ?: 1;
    return type_at(root, "lib") || type_at(root, "libexec") || (in_prefix && type_at(root, "share"))
               ? grant_parts(step, root, PREFIX_PARTS)
               : 0;
}

static bool has_more(const struct resolver *resolver, const char *root, const char *path)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, root);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *other = path_join(resolver->arena, root, entry->d_name);

        if (other && *entry->d_name != '.' && !path_within(path, other) &&
            !resolved_shows(&resolver->out, other))
            return true;
    }
    return false;
}

static int hint_at_rest(const struct step *step, const char *root, const char *path)
{
    struct resolver *resolver = step->resolver;
    const struct rule *rule = policy_rule(resolver->policy, step->rule);

    if (rule->origin.layer == LAYER_PRESET || text_is(rule->origin.label, "baseline:path") ||
        !resolved_shows(&resolver->out, path) || !has_more(resolver, root, path))
        return 0;
    return resolver_hint(
        resolver,
        (struct hint){
            .text = arena_printf(
                resolver->arena,
                "%s is granted without all that lies beside it; if it needs that, add --exec %s",
                path_name(path), rule_word(resolver->arena, root) ?: "")});
}

int resolve_layout(struct resolver *resolver, const char *path, uint16_t rule, bool trusted,
                   bool last)
{
    const struct step step = {resolver, rule};
    const char *folder = path_parent(resolver->arena, path), *above, *packages;

    if (is_granted(resolver, path))
        return 0;
    NEED(folder && (above = path_parent(resolver->arena, folder)));
    bool in_prefix = text_has_word("bin sbin condabin lib lib64", ' ', path_name(folder));
    const char *root = in_prefix ? above : folder;
    /* These hold a user's data beside their programs. */
    bool personal = path_within(resolver->hosts_home, root) || text_is(path_name(root), ".local") ||
                    resolver_is_scratch(resolver, root);

    if (text_is(path_name(folder), "shims") &&
        (type_at(above, "versions") || type_at(above, "installs"))) {
        TRY(keep_version(resolver, above));
        return grant_toolchain(&step, above);
    }
    if (last && in_prefix && text_is(path_name(path), "rustup"))
        return grant_rustup(&step, folder);
    if (last && trusted && (packages = strstr(path, "/node_modules/")))
        return grant_toolchain(&step, arena_strndup(resolver->arena, path, packages - path + 13));
    int whole = personal || !(in_prefix || last) ? 0 : grant_root(&step, root, in_prefix, trusted);
    if (whole != 0 || !last)
        return whole < 0 ? whole : 0;
    if (trusted && !is_granted(resolver, path))
        TRY(grant_toolchain(&step, path));
    return personal ? 0 : hint_at_rest(&step, root, path);
}
