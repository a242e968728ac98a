/* Finds programs as the caller's shell would, and grants the toolchains that they belong to. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define INTERPRETERS_MAX 4

/* The state while a program is followed through its symlinks and interpreters. */
struct chase {
    struct resolver *resolver;
    uint16_t rule;
    /* The caller's own PATH led here. Otherwise a sandbox may have planted a step. */
    bool trusted;
};

/* The next place on a search path where `name` could be, or null at its end. */
static int next_candidate(struct resolver *resolver, const char **cursor, const char *name,
                          const char **out)
{
    *out = NULL;
    if (!*cursor)
        return 0;
    const char *end = strchrnul(*cursor, ':');
    const char *folder = arena_strndup(resolver->arena, *cursor, end - *cursor);
    NEED(folder);
    NEED(folder = path_join(resolver->arena, resolver->caller->cwd, folder));
    NEED(*out = path_join(resolver->arena, folder, name));
    *cursor = *end ? end + 1 : NULL;
    return 0;
}

static bool is_program(const char *path)
{
    struct stat status;

    return looked_at(path, stat(path, &status)) == 0 && S_ISREG(status.st_mode) &&
           (status.st_mode & 0111);
}

static bool is_system_program(struct resolver *resolver, const char *path)
{
    const char *root = resolver->image->root;
    struct location location;

    if (root && locate_below(resolver->arena, root, path, &location) < 0)
        return false;
    path = root ? arena_printf(resolver->arena, "%s%s", root, location.path) : path;
    return path && is_program(path);
}

/* *out is null if there is none. */
static int find_on_path(struct resolver *resolver, const char *name, const char **out)
{
    const char *cursor = resolver_search_path(resolver);

    do
        TRY(next_candidate(resolver, &cursor, name, out));
    while (*out && !is_system_program(resolver, *out));
    return 0;
}

static int grant_toolchain(const struct chase *chase, const char *path)
{
    struct resolver *resolver = chase->resolver;
    struct location location;

    NEED(path);
    TRY(locate(resolver->arena, path, NULL, &location));
    if (!location.type || path_within(resolver->out.home, location.path) ||
        resolver_may_be_planted(resolver, path))
        return 0;
    return resolver_show(resolver, &location, PLACE_SYSTEM, EFFECTS_EXEC, chase->rule);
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
static int grant_rustup(const struct chase *chase, const char *bin)
{
    struct resolver *resolver = chase->resolver;
    const char *home = getenv("RUSTUP_HOME");

    TRY(resolver_set(resolver, &resolver->variables, "RUSTUP_HOME", home));
    TRY(resolver_set(resolver, &resolver->variables, "RUSTUP_TOOLCHAIN",
                     getenv("RUSTUP_TOOLCHAIN")));
    TRY(grant_toolchain(chase, bin));
    return grant_toolchain(chase,
                           path_join(resolver->arena, resolver->out.home, home ?: ".rustup"));
}

static bool is_known_layout(const char *root)
{
    static const char *const marks[] = {"conda-meta",  "bin/python3", "lib/node_modules",
                                        "lib/rustlib", "lib/modules", "pkg/tool"};

    ARRAY_EACH (mark, marks)
        if (type_at(root, *mark) && type_at(root, "lib"))
            return true;
    return type_at(root, "pyvenv.cfg");
}

/* An unknown prefix may be a project, with keys at its top, so only its usual parts are granted. */
static int grant_prefix(const struct chase *chase, const char *root)
{
    static const char *const parts[] = {"bin", "lib", "lib64", "libexec", "include", "share"};

    ARRAY_EACH (part, parts) {
        const char *path = path_join(chase->resolver->arena, root, *part);
        struct stat status;

        NEED(path);
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            TRY(grant_toolchain(chase, path));
    }
    return 0;
}

/* Grants what belongs with one step of the chase: a symlink, or with `last` the file itself. */
static int grant_step(const struct chase *chase, const char *path, bool last)
{
    struct resolver *resolver = chase->resolver;
    const char *folder = path_parent(resolver->arena, path), *root, *packages;

    NEED(folder);
    NEED(root = path_parent(resolver->arena, folder));
    bool in_bin = text_has_word("bin sbin condabin", ' ', path_name(folder));
    /* These hold a user's data beside their programs. */
    bool personal = path_within(resolver->out.home, root) || text_is(path_name(root), ".local");

    if (text_is(path_name(folder), "shims") &&
        (type_at(root, "versions") || type_at(root, "installs"))) {
        TRY(keep_version(resolver, root));
        return grant_toolchain(chase, root);
    }
    if (last && in_bin && text_is(path_name(path), "rustup"))
        return grant_rustup(chase, folder);
    if (last && chase->trusted && (packages = strstr(path, "/node_modules/")))
        return grant_toolchain(chase, arena_strndup(resolver->arena, path, packages - path + 13));
    if (in_bin && !personal && is_known_layout(root))
        return grant_toolchain(chase, root);
    if (in_bin && !personal && chase->trusted && type_at(root, "lib"))
        TRY(grant_prefix(chase, root));
    return last && chase->trusted ? grant_toolchain(chase, path) : 0;
}

static int take_step(struct chase *chase, const char *path, bool last)
{
    if (resolver_may_be_planted(chase->resolver, path))
        chase->trusted = false;
    else if (!is_system_path(path))
        return grant_step(chase, path, last);
    return 0;
}

/* What a script's first line runs, and whether env is to look it up. Empty for other files. */
static const char *read_interpreter(const char *path, char line[PATH_MAX], bool *by_name)
{
    char *cursor = line + 2, *word;

    *by_name = false;
    if (file_read(AT_FDCWD, path, line, 256) < 0 || !text_after(line, "#!"))
        return "";
    line[strcspn(line, "\r\n")] = '\0';
    while ((word = strsep(&cursor, " \t"))) {
        if (!*word || (*by_name && (*word == '-' || strchr(word, '='))))
            continue;
        if (*by_name || !text_is(path_name(word), "env"))
            return word;
        *by_name = true;
    }
    return "";
}

/* Follows a program through its symlinks and interpreters. */
static int chase_program(struct chase chase, const char *path, unsigned depth, struct location *out)
{
    struct resolver *resolver = chase.resolver;
    struct location location, interpreter;
    char line[PATH_MAX];
    bool by_name;

    TRY(locate(resolver->arena, path, NULL, &location));
    *out = location;
    if (!is_program(location.path))
        return 0;
    VEC_EACH (link, &location.links)
        TRY(take_step(&chase, link->path, false));
    TRY(take_step(&chase, location.path, true));
    if (!resolved_shows(&resolver->out, location.path))
        return 0;
    TRY(resolver_add_links(resolver, &location, chase.rule));

    const char *next = read_interpreter(location.path, line, &by_name);
    if (by_name && *next && !strchr(next, '/'))
        TRY(find_on_path(resolver, next, &next));
    if (!next || *next != '/' || depth == INTERPRETERS_MAX)
        return 0;
    return chase_program(chase, next, depth + 1, &interpreter);
}

int resolve_command(struct resolver *resolver, const char *command)
{
    int rule = resolver_derive(resolver, RULE_EXEC_ALLOW, "baseline:toolchain", command);
    bool by_name = !strchr(command, '/');
    struct location location;
    const char *path;

    TRY(rule);
    if (by_name)
        TRY(find_on_path(resolver, command, &path));
    else
        NEED(path = path_join(resolver->arena, resolver->caller->cwd, command));
    if (!path)
        return 0;
    /* An image brings its own toolchains, and the host's would not run on it. */
    if (resolver->image->root)
        TRY(locate(resolver->arena, path, NULL, &location));
    else
        TRY(chase_program((struct chase){resolver, rule, by_name}, path, 0, &location));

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

    TRY(find_on_path(resolver, name, &path));
    if (!path && type_at(resolver->caller->cwd, name))
        return fail(ENOENT, "no program '%s' is on PATH; for the path here, write ./%s", name,
                    name);
    if (!path)
        return 0;
    if (resolver->image->root) {
        TRY(resolver_locate_system(resolver, path, &location));
        return resolver_add(
            resolver,
            (struct path_rule){.path = location.path, .rule = rule, .effects = EFFECTS_EXEC});
    }
    TRY(chase_program((struct chase){resolver, rule, true}, path, 0, &location));
    if (!resolved_shows(&resolver->out, location.path) && !is_system_path(location.path))
        return fail(EPERM, "%s leads out of a writable folder to %s; if you mean that, name it",
                    path, location.path);
    return resolver_show(resolver, &location, PLACE_SYSTEM, EFFECTS_EXEC, rule);
}

int resolve_denied_program(struct resolver *resolver, const char *name, uint16_t rule)
{
    const char *cursor =
        arena_printf(resolver->arena, SYSTEM_PATH ":%s", resolver_search_path(resolver));
    struct location location;
    const char *path;

    NEED(cursor);
    while (cursor) {
        TRY(next_candidate(resolver, &cursor, name, &path));
        TRY(resolver_locate_system(resolver, path, &location));
        if (!S_ISDIR(location.type) && !location.blocked)
            TRY(resolver_restrict(resolver, &location, BLY_DENY, rule));
    }
    return 0;
}
