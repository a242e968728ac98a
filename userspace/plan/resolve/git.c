/*
 * The host's git runs what a repository's hooks and settings tell it to, with the user's full
 * rights. So in a repository that a sandbox may write, those stay read-only.
 */
#include <limits.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/git_settings.h"
#include "plan/resolve/resolver.h"

#define SEARCH_DEPTH 3
#define NESTING_MAX 8

/* Neither pushing a new branch nor checking out a remote one then writes to the config. */
#define PRESET_SETTINGS "[push]\n\tdefault = current\n[branch]\n\tautoSetupMerge = false\n"

#define LEFT_OPEN                                                                                  \
    "left open: a spoilt .git/HEAD, after which git takes the work tree for a repository with "    \
    "the command's settings; and a rebase step that runs a program, which review apply lands too"
#define LEFT_OPEN_WITHOUT_LSM                                                                      \
    LEFT_OPEN ". Without BPF-LSM, also a settings file or hook once the host has replaced it, as " \
              "git config does; and a new commondir or other missing file, until bailey ends or, " \
              "if it is killed, next runs"

struct git {
    struct resolver *resolver;
    struct arena *arena;
    uint16_t rule;
    strings visited;
    const char *name, *email;
};

static int locate_in(struct git *git, const char *folder, const char *name, struct location *out)
{
    const char *path = path_within(name, "~")
                           ? absolute_path(git->arena, git->resolver->caller, name)
                           : path_join(git->arena, folder, name);

    NEED(path);
    return locate(git->arena, path, NULL, out);
}

static int protect(struct git *git, const char *folder, const char *name, struct location *out)
{
    struct resolver *resolver = git->resolver;

    TRY(locate_in(git, folder, name, out));
    if (!out->type && resolver_may_be_planted(resolver, out->path))
        TRY(VEC_PUSH(git->arena, &resolver->out.git_watched, out->path));
    return resolver_protect(resolver, out, git->rule);
}

typedef int entry_visitor(struct git *git, const char *folder, const char *name, unsigned depth);

static int visit_entries(struct git *git, const char *parent, const char *name, mode_t type,
                         entry_visitor *visit, unsigned depth)
{
    const char *folder = *name ? path_join(git->arena, parent, name) : parent;

    NEED(folder);
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (dir_entry_type(dir, entry) == type)
            TRY(visit(git, folder, entry->d_name, depth));
    return 0;
}

static int protect_linked_hook(struct git *git, const char *folder, const char *name,
                               unsigned depth)
{
    struct location location;

    (void)depth;
    return protect(git, folder, name, &location);
}

static int protect_hooks(struct git *git, const char *folder, const char *name)
{
    struct location hooks;

    TRY(protect(git, folder, name, &hooks));
    if (!S_ISDIR(hooks.type))
        return 0;
    TRY(resolver_add(git->resolver,
                     (struct path_rule){.path = hooks.path, .type = S_IFDIR, .hooks = true}));
    return visit_entries(git, hooks.path, "", S_IFLNK, protect_linked_hook, 0);
}

static int apply_setting(struct git *git, const struct git_setting *setting, const char *worktree)
{
    const char *key = setting->key, *value = setting->value;
    struct location location;

    if (!*value)
        return 0;
    if (text_is(key, "core.hookspath"))
        return protect_hooks(git, worktree, value);
    if (text_is(key, "core.fsmonitor") && strchr(value, '/'))
        return protect(git, worktree, value, &location);
    if (setting->file && text_after(key, "include") && text_ends_with(key, ".path")) {
        const char *folder = path_parent(git->arena, setting->file);

        NEED(folder);
        return protect(git, folder, value, &location);
    }
    return 0;
}

/* The last setting counts, of the first repository that has one. */
static void take_identity(struct git *git, const git_settings *settings)
{
    const char *name = NULL, *email = NULL;

    VEC_EACH (setting, settings) {
        if (text_is(setting->key, "user.name"))
            name = setting->value;
        if (text_is(setting->key, "user.email"))
            email = setting->value;
    }
    git->name = git->name ?: name;
    git->email = git->email ?: email;
}

/* What git did not list cannot be protected, so the user is told. */
static int read_settings(struct git *git, const char *where, const char *file, git_settings *out)
{
    const char *trouble;

    TRY(git_settings_read(git->arena, git->resolver->caller, where, file, out, &trouble));
    if (trouble)
        NEED(git->resolver->out.git_unread = arena_printf(
                 git->arena,
                 "the settings of %s are unknown, because %s; so core.hooksPath, included files "
                 "and submodules are not protected",
                 file ?: where, trouble));
    return 0;
}

static int apply_settings(struct git *git, const char *gitdir, const char *worktree)
{
    const char *file = "";
    git_settings settings = {0};
    struct location location;

    TRY(read_settings(git, gitdir, NULL, &settings));
    VEC_EACH (setting, &settings) {
        if (setting->file && !text_is(setting->file, file))
            TRY(protect(git, "/", file = setting->file, &location));
        TRY(apply_setting(git, setting, worktree));
    }
    take_identity(git, &settings);
    return 0;
}

/* Where a one-line pointer file leads: a gitfile, or a worktree's way back. Else a null path. */
static int read_pointer(struct git *git, const char *folder, const char *name, const char *prefix,
                        struct location *out)
{
    const char *path = path_join(git->arena, folder, name);
    char text[PATH_MAX];

    NEED(path);
    *out = (struct location){0};
    if (file_read(AT_FDCWD, path, text, sizeof(text)) < 0 || !text_after(text, prefix))
        return 0;
    text[strcspn(text, "\r\n")] = '\0';
    return locate_in(git, folder, text_after(text, prefix), out);
}

static bool is_gitdir(const char *folder)
{
    return type_at(folder, "HEAD") && type_at(folder, "objects") && type_at(folder, "refs");
}

static int protect_names(struct git *git, const char *folder, const char *names)
{
    struct location location;
    char *cursor = arena_strdup(git->arena, names);

    NEED(cursor);
    for (const char *name; (name = strsep(&cursor, " "));)
        TRY(protect(git, folder, name, &location));
    return 0;
}

static int protect_linked_worktree(struct git *git, const char *folder, const char *name,
                                   unsigned depth)
{
    const char *gitdir = path_join(git->arena, folder, name);
    struct location gitfile;

    (void)depth;
    NEED(gitdir);
    TRY(protect_names(git, gitdir, "commondir gitdir config.worktree"));
    TRY(read_pointer(git, gitdir, "gitdir", "", &gitfile));
    return S_ISREG(gitfile.type) ? protect(git, "/", gitfile.path, &gitfile) : 0;
}

static entry_visitor protect_module;

static int protect_gitdir(struct git *git, const char *gitdir, unsigned depth)
{
    if (strings_have(&git->visited, gitdir))
        return 0;
    TRY(VEC_PUSH(git->arena, &git->visited, gitdir));
    TRY(protect_names(git, gitdir, "config config.worktree commondir"));
    TRY(protect_hooks(git, gitdir, "hooks"));
    TRY(visit_entries(git, gitdir, "worktrees", S_IFDIR, protect_linked_worktree, depth));
    return visit_entries(git, gitdir, "modules", S_IFDIR, protect_module, depth + 1);
}

/* A submodule's name may have slashes, so its folder can lie some way below modules/. */
static int protect_module(struct git *git, const char *folder, const char *name, unsigned depth)
{
    const char *path = path_join(git->arena, folder, name);

    NEED(path);
    if (depth > 4 * NESTING_MAX)
        return 0;
    if (is_gitdir(path))
        return protect_gitdir(git, path, depth);
    return visit_entries(git, path, "", S_IFDIR, protect_module, depth + 1);
}

/*
 * A linked worktree commits into its main repository, which is therefore granted too. A sandbox
 * could have written the gitfile, so the repository must also point back, from a place that
 * the sandbox cannot write.
 */
static int adopt_main_repository(struct git *git, const char *worktree, const char *gitdir,
                                 const char *common)
{
    struct resolver *resolver = git->resolver;
    const char *gitfile = path_join(git->arena, worktree, ".git");
    struct location back;

    NEED(gitfile);
    TRY(read_pointer(git, gitdir, "gitdir", "", &back));
    if (!back.path || !text_is(back.path, gitfile) || resolver_may_be_planted(resolver, gitdir))
        return 0;
    int rule = resolver_derive(resolver, RULE_WRITE, "baseline:git-worktree", common);
    TRY(rule);
    TRY(VEC_PUSH(git->arena, &resolver->out.writable, common));
    return resolver_show(resolver, &(struct location){.path = common, .type = S_IFDIR}, PLACE_GRANT,
                         EFFECTS_WRITE, rule);
}

static int protect_worktree(struct git *git, const char *worktree, unsigned depth);

static int protect_submodules(struct git *git, const char *worktree, unsigned depth)
{
    const char *file = path_join(git->arena, worktree, ".gitmodules");
    git_settings settings = {0};
    struct location location;

    NEED(file);
    if (depth == NESTING_MAX || !S_ISREG(type_at(worktree, ".gitmodules")))
        return 0;
    TRY(read_settings(git, worktree, file, &settings));
    VEC_EACH (setting, &settings) {
        if (!text_after(setting->key, "submodule.") || !text_ends_with(setting->key, ".path"))
            continue;
        TRY(locate_in(git, worktree, setting->value, &location));
        if (!path_within(location.path, worktree) || text_is(location.path, worktree))
            continue;
        if (type_at(location.path, ".git"))
            TRY(protect_worktree(git, location.path, depth + 1));
        else
            TRY(protect(git, location.path, ".git", &location));
    }
    return 0;
}

static int protect_worktree(struct git *git, const char *worktree, unsigned depth)
{
    struct location gitdir;

    TRY(locate_in(git, worktree, ".git", &gitdir));
    VEC_EACH (link, &gitdir.links)
        TRY(resolver_restrict(git->resolver, &(struct location){link->path, .type = S_IFLNK},
                              BLY_READONLY, git->rule));
    if (S_ISREG(gitdir.type)) {
        TRY(protect(git, worktree, ".git", &gitdir));
        TRY(read_pointer(git, worktree, ".git", "gitdir: ", &gitdir));
    }
    if (!S_ISDIR(gitdir.type))
        return 0;

    const char *above = path_parent(git->arena, gitdir.path), *common;
    NEED(above);
    NEED(common = path_parent(git->arena, above));
    if (!text_is(path_name(above), "worktrees") || !is_gitdir(common))
        common = gitdir.path;
    else if (depth == 0)
        TRY(adopt_main_repository(git, worktree, gitdir.path, common));
    TRY(protect_gitdir(git, common, 0));
    TRY(apply_settings(git, gitdir.path, worktree));
    return protect_submodules(git, worktree, depth);
}

static int search(struct git *git, const char *parent, const char *name, unsigned depth)
{
    const char *folder = *name ? path_join(git->arena, parent, name) : parent;

    NEED(folder);
    if (type_at(folder, ".git"))
        return protect_worktree(git, folder, 0);
    if (is_gitdir(folder)) {
        TRY(protect_gitdir(git, folder, 0));
        return apply_settings(git, folder, folder);
    }
    if (depth == SEARCH_DEPTH || *name == '.' || text_is(name, "node_modules"))
        return 0;
    return visit_entries(git, folder, "", S_IFDIR, search, depth + 1);
}

static const char *setting_line(struct arena *arena, const char *key, const char *value)
{
    if (!value)
        return "";
    char *quoted = arena_alloc(arena, strlen(value) * 2 + 1, 1), *out = quoted;
    for (; quoted && *value && *value != '\n'; value++) {
        if (*value == '"' || *value == '\\')
            *out++ = '\\';
        *out++ = *value;
    }
    return quoted ? arena_printf(arena, "\t%s = \"%s\"\n", key, quoted) : NULL;
}

int resolve_git(struct resolver *resolver)
{
    struct git git = {.resolver = resolver, .arena = resolver->arena};
    strings granted = resolver->out.writable;
    bool preset = policy_value(resolver->policy, SETTING_GIT);
    int rule = resolver_derive(resolver, RULE_READONLY, "baseline:git", "git's hooks and settings");

    TRY(rule);
    git.rule = rule;
    VEC_EACH (folder, &granted)
        TRY(search(&git, *folder, "", 0));
    TRY(VEC_PUSH(git.arena, &resolver->out.gaps, (struct gap){rule, false, LEFT_OPEN, NULL}));
    TRY(VEC_PUSH(git.arena, &resolver->out.gaps,
                 (struct gap){rule, true, LEFT_OPEN_WITHOUT_LSM, NULL}));
    if (preset && git.visited.count == 0) {
        git_settings settings = {0};
        const char *trouble;

        /* With no repository there, git lists the user's own settings. */
        TRY(git_settings_read(git.arena, resolver->caller, "/dev/null", NULL, &settings, &trouble));
        take_identity(&git, &settings);
    }
    if (!git.name && !git.email && !preset)
        return 0;

    const char *name = setting_line(git.arena, "name", git.name);
    const char *email = setting_line(git.arena, "email", git.email);
    NEED(name && email);
    NEED(resolver->git_user =
             arena_printf(git.arena, "[user]\n%s%s%s", name, email, preset ? PRESET_SETTINGS : ""));
    return 0;
}
