/*
 * The host's git runs what a repository's settings and hooks tell it to, with the user's full
 * rights. So a task works on a private view of each gitdir that it may write, and the files that
 * those settings name are read-only. git/guard/ brings its work back.
 */
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/admit.h"
#include "git/programs.h"
#include "plan/resolve/host_settings.h"
#include "plan/resolve/resolver.h"

#define SEARCH_DEPTH 3
#define NESTING_MAX 8

struct git_resolver {
    struct resolver *resolver;
    struct arena *arena;
    struct resolved_git *out;
    const struct request *request;
    uint16_t protects, runs; /* the numbers of the rules */
    struct git_programs programs;
    git_repositories found;
};

static int warn(struct git_resolver *git, const char *sentence)
{
    NEED(sentence);
    return strings_have(&git->out->warnings, sentence)
               ? 0
               : VEC_PUSH(git->arena, &git->out->warnings, sentence);
}

static int locate_in(struct git_resolver *git, const char *folder, const char *name,
                     struct location *out)
{
    const char *path = path_join(git->arena, folder, name);

    NEED(path);
    return locate(git->arena, path, NULL, out);
}

static int protect(struct git_resolver *git, const char *folder, const char *name)
{
    struct location location;

    TRY(locate_in(git, folder, name, &location));
    return resolver_protect(git->resolver, &location, git->protects);
}

static int protect_present(struct git_resolver *git, const char *folder, const char *name)
{
    return type_at(folder, name) ? protect(git, folder, name) : 0;
}

/* Within a view, the task finds the host's `source` at that name. */
static int show_host(struct git_resolver *git, const char *path, const char *source, mode_t type,
                     bool writable)
{
    NEED(source);
    return resolver_add(git->resolver,
                        (struct path_rule){.path = path,
                                           .source = source,
                                           .type = type,
                                           .rule = git->protects,
                                           .effects = writable ? 0 : EFFECT(BLY_READONLY)});
}

/* Git passes over a hook or an included file that is not there, and ends well. */
static int warn_if_unseen(struct git_resolver *git, const struct git_program *program,
                          const struct location *location)
{
    if (!S_ISREG(location->type) || resolved_shows(&git->resolver->out, location->path))
        return 0;
    if (program->kind == GIT_SETTINGS_FILE)
        return warn(git,
                    arena_printf(git->arena,
                                 "git's settings in %s do not apply inside; --read %s shows them",
                                 location->path, location->path));
    if (program->kind != GIT_HOOK || looked_at(location->path, access(location->path, X_OK)) < 0)
        return 0;
    const char *folder = path_parent(git->arena, location->path);
    NEED(folder);
    return warn(git, arena_printf(git->arena,
                                  "git's hooks in %s are skipped inside; --exec %s lets them run",
                                  folder, folder));
}

/* For a person's own project, the hooks that they keep elsewhere come too. */
static int show_hook(struct git_resolver *git, const char *path)
{
    struct resolver *resolver = git->resolver;
    const char *above = path_parent(git->arena, path);
    struct location folder;

    NEED(above);
    TRY(locate(git->arena, above, NULL, &folder));
    if (!path_within(resolver->hosts_home, folder.path) && !resolver_grants(resolver, folder.path))
        TRY(resolver_show(resolver, &folder, PLACE_SYSTEM, EFFECTS_EXEC, git->runs));
    return resolve_toolchain(resolver, path, git->runs, true, &folder);
}

/* The user's hooks and scripts cannot be changed, and so may run. */
static int protect_program(struct git_resolver *git, const struct git_program *program,
                           bool is_users)
{
    struct resolver *resolver = git->resolver;
    struct location location;
    int result = locate(git->arena, program->path, NULL, &location);

    if (result < 0)
        return is_shortage(-result) ? result : 0;
    /* A file that is granted by its own name is meant to be written. */
    if (S_ISREG(location.type) && strings_have(&resolver->out.writable, location.path))
        return 0;
    if (program->kind == GIT_HOOK && text_is(location.path, program->path) &&
        resolved_shows(&resolver->out, location.path))
        return 0;
    if (S_ISREG(location.type) || S_ISDIR(location.type) || !location.type)
        TRY(resolver_protect(resolver, &location, git->protects));
    if (git->found.count && program->kind == GIT_HOOK &&
        policy_value(resolver->policy, SETTING_PROJECT) &&
        !resolver_may_change(resolver, &location) && is_program(location.path))
        TRY(show_hook(git, program->path));
    if (git->found.count && !(is_users && program->kind == GIT_SETTINGS_FILE))
        TRY(warn_if_unseen(git, program, &location));
    if (!location.type || program->kind == GIT_SETTINGS_FILE || is_system_path(location.path) ||
        !resolver_grants(resolver, location.path))
        return 0;
    return resolver_add(
        resolver,
        (struct path_rule){
            .path = location.path,
            .source = path_within_any(location.path, &git->out->views) ? location.path : NULL,
            .type = location.type,
            .rule = git->runs,
            .effects = EFFECTS_EXEC,
        });
}

static int protect_programs(struct git_resolver *git, bool is_users)
{
    VEC_EACH (program, &git->programs.found)
        TRY(protect_program(git, program, is_users));
    git->programs.found.count = 0;
    return 0;
}

/*
 * A linked work tree commits into its main repository, which is therefore granted too. A sandbox
 * could have written the gitfile, so the repository must also point back, from a place that
 * the sandbox cannot write.
 */
static int adopt_main_repository(struct git_resolver *git, const char *work_tree,
                                 const struct git_repository *linked)
{
    struct resolver *resolver = git->resolver;
    const char *common = linked->common, *rest = text_after(linked->gitdir, common);

    if (!rest || !text_after(rest, "/worktrees/") || !git_has_shape(common) ||
        !text_is(linked->work_tree ?: "", work_tree) ||
        resolver_may_be_planted(resolver, linked->gitdir))
        return 0;
    int rule = resolver_derive(resolver, RULE_WRITE, "baseline:git-worktree", common);
    TRY(rule);
    TRY(VEC_PUSH(git->arena, &resolver->out.writable, common));
    return resolver_show(resolver, &(struct location){.path = common, .type = S_IFDIR}, PLACE_GRANT,
                         EFFECTS_WRITE, rule);
}

static int add_work_tree(struct git_resolver *git, const char *work_tree, unsigned depth);

static int add_submodules(struct git_resolver *git, const char *work_tree, unsigned depth)
{
    git_settings settings = git_settings_at(git->arena, work_tree, ".gitmodules");
    struct location folder;

    VEC_EACH (setting, &settings) {
        if (depth == NESTING_MAX || !text_is(setting->form, "submodule.*.path") || !setting->value)
            continue;
        TRY(git_follow(git->arena, work_tree, blob_of(setting->value), "", &folder));
        if (folder.path && path_within(folder.path, work_tree) && !folder.links.count &&
            !text_is(folder.path, work_tree) && type_at(folder.path, ".git"))
            TRY(add_work_tree(git, folder.path, depth + 1));
    }
    return 0;
}

/* The host's git status enters a submodule by itself. Another work tree may be removed. */
static int add_work_tree(struct git_resolver *git, const char *work_tree, unsigned depth)
{
    struct git_repository repository;
    struct location gitdir;

    VEC_EACH (known, &git->found)
        if (text_is(known->work_tree ?: "", work_tree))
            return 0;
    TRY(git_find_gitdir(git->arena, work_tree, &gitdir));
    if (!S_ISDIR(gitdir.type))
        return 0;
    /* It is no repository yet, but git init would keep these. */
    if (!git_has_shape(gitdir.path))
        return protect_present(git, gitdir.path, "hooks")
                   ?: protect_present(git, gitdir.path, "config");
    VEC_EACH (link, &gitdir.links)
        TRY(resolver_restrict(git->resolver, &(struct location){link->path, .type = S_IFLNK},
                              BLY_READONLY, git->protects));
    if (S_ISREG(type_at(work_tree, ".git")) &&
        (depth || strings_have(&git->resolver->out.writable, work_tree)))
        TRY(protect(git, work_tree, ".git"));
    TRY(git_describe(git->arena, gitdir.path, &repository));
    if (depth == 0 && resolver_may_be_planted(git->resolver, work_tree))
        TRY(adopt_main_repository(git, work_tree, &repository));
    repository.work_tree = work_tree;
    TRY(VEC_PUSH(git->arena, &git->found, repository));
    return add_submodules(git, work_tree, depth);
}

static int search(struct git_resolver *git, const char *folder, unsigned depth)
{
    struct git_repository repository;

    if (type_at(folder, ".git"))
        return add_work_tree(git, folder, 0);
    if (git_has_shape(folder)) {
        TRY(git_describe(git->arena, folder, &repository));
        return VEC_PUSH(git->arena, &git->found, repository);
    }
    if (depth == SEARCH_DEPTH ||
        (depth && (*path_name(folder) == '.' || text_is(path_name(folder), "node_modules"))))
        return 0;
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *below =
            S_ISDIR(dir_entry_type(dir, entry)) ? path_join(git->arena, folder, entry->d_name) : "";

        NEED(below);
        if (*below)
            TRY(search(git, below, depth + 1));
    }
    return 0;
}

static bool holds_work(const struct git_resolver *git, const char *folder)
{
    VEC_EACH (repository, &git->found)
        if (repository->work_tree && path_within(repository->work_tree, folder))
            return true;
    return false;
}

/*
 * The folders that are not carried over file by file are the host's own, read-only. Only a work
 * tree that is kept among them stays writable.
 */
static int show_folders(struct git_resolver *git, const char *gitdir)
{
    static const char *const stores[] = {"objects", "lfs/objects"};
    SCOPED_DIR *dir = dir_open(AT_FDCWD, gitdir);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *name = entry->d_name, *path = path_join(git->arena, gitdir, name);

        NEED(path);
        if (!S_ISDIR(dir_entry_type(dir, entry)) || git_is_view_name(name) ||
            text_has_word(GIT_CARRIED_FOLDERS " " GIT_STORE_FOLDERS, ' ', name) ||
            folder_is_empty(dirfd(dir), name))
            continue;
        bool writable = holds_work(git, path) && !text_has_word("branches remotes", ' ', name);
        TRY(show_host(git, path, path, S_IFDIR, writable));
        if (writable)
            TRY(VEC_PUSH(git->arena, &git->out->work_trees, path));
    }
    ARRAY_EACH (store, stores)
        if (S_ISDIR(type_at(gitdir, *store)))
            TRY(show_host(git, arena_printf(git->arena, "%s/%s.host", gitdir, *store),
                          path_join(git->arena, gitdir, *store), S_IFDIR, false));
    return 0;
}

/* Some tools keep the parts of one repository in several places. */
static bool has_linked_parts(const char *gitdir)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, gitdir);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (S_ISLNK(dir_entry_type(dir, entry)) &&
            (git_part_of(entry->d_name) != PART_UNKNOWN ||
             text_has_word(GIT_CARRIED_FOLDERS " " GIT_STORE_FOLDERS, ' ', entry->d_name)))
            return true;
    return false;
}

/* What brings the work back must not write where the task could not. */
static bool may_write(const struct caller *caller, const char *gitdir)
{
    struct stat status;

    return looked_at(gitdir, faccessat(AT_FDCWD, gitdir, W_OK, AT_EACCESS)) == 0 &&
           (!caller_is_root(caller) || (looked_at(gitdir, stat(gitdir, &status)) == 0 &&
                                        status.st_uid == 0 && !is_system_path(gitdir)));
}

static int add_view(struct git_resolver *git, const char *top)
{
    struct git_repository repository;
    strings gitdirs = {0};
    bool viewed = may_write(git->resolver->caller, top);

    TRY(git_list_gitdirs(git->arena, top, &gitdirs));
    VEC_EACH (gitdir, &gitdirs) {
        TRY(git_describe(git->arena, *gitdir, &repository));
        TRY(VEC_PUSH(git->arena, &git->found, repository));
        viewed &= !has_linked_parts(*gitdir);
    }
    if (git->request->review)
        return VEC_PUSH(git->arena, &git->out->reviewed, top);
    VEC_EACH (gitdir, &gitdirs)
        TRY(viewed ? show_folders(git, *gitdir)
                   : protect(git, *gitdir, "config") ?: protect(git, *gitdir, "config.worktree"));
    if (!viewed) {
        git->out->unviewed = top;
        return 0;
    }
    TRY(VEC_PUSH(git->arena, &git->out->views, top));
    const char *view = arena_printf(git->arena, "%s/" GIT_VIEW_PREFIX "%s/" GIT_VIEW, top,
                                    git->request->sandbox_id ?: "");
    NEED(view);
    return resolver_add(
        git->resolver,
        (struct path_rule){.path = top, .source = view, .type = S_IFDIR, .view = true});
}

/* A submodule's gitdir is part of its superproject's view. */
static int add_views(struct git_resolver *git)
{
    strings commons = {0}, tops = {0};

    VEC_EACH (repository, &git->found)
        if (resolver_may_be_planted(git->resolver, repository->common) &&
            git_has_shape(repository->common))
            TRY(VEC_PUSH(git->arena, &commons, repository->common));
    strings_sort(&commons);
    VEC_EACH (common, &commons) {
        if (path_within_any(*common, &tops))
            continue;
        TRY(VEC_PUSH(git->arena, &tops, *common));
        TRY(add_view(git, *common));
    }
    return 0;
}

static bool is_callers(const struct caller *caller, const char *path)
{
    struct stat status;

    return looked_at(path, lstat(path, &status)) == 0 && status.st_uid == caller->uid;
}

/*
 * For a person's own project that is a folder of a larger repository, the rest may be read and run,
 * and the repository written. A home folder that is kept in git is no project.
 */
static int adopt_repository_around(struct git_resolver *git)
{
    struct resolver *resolver = git->resolver;
    const struct caller *caller = resolver->caller;
    struct git_repository repository;
    const char *top, *own;

    TRY(git_find_work_tree(git->arena, caller->cwd, &top));
    if (!top || resolver_may_be_planted(resolver, top) || text_is(top, caller->cwd) ||
        is_system_path(top) || path_within(resolver->hosts_home, top) ||
        resolver_is_scratch(resolver, top))
        return 0;
    struct location gitdir;
    TRY(git_find_gitdir(git->arena, top, &gitdir));
    NEED(own = path_join(git->arena, top, ".git"));
    if (!is_callers(caller, top) || !is_callers(caller, own) || !S_ISDIR(gitdir.type) ||
        !git_has_shape(gitdir.path))
        return 0;
    int rule = resolver_derive(resolver, RULE_READ, "baseline:git-monorepo", top);
    TRY(rule);
    TRY(resolver_show(resolver, &(struct location){top, .type = S_IFDIR}, PLACE_GRANT, EFFECTS_EXEC,
                      rule));
    if (!resolver_may_be_planted(resolver, caller->cwd))
        return 0;
    if (!text_is(gitdir.path, own))
        return git_describe(git->arena, gitdir.path, &repository)
                   ?: adopt_main_repository(git, top, &repository);
    TRY(rule = resolver_derive(resolver, RULE_WRITE, "baseline:git-monorepo", own));
    TRY(VEC_PUSH(git->arena, &resolver->out.writable, own));
    return resolver_show(resolver, &gitdir, PLACE_GRANT, EFFECTS_WRITE, rule);
}

static int find_and_protect(struct git_resolver *git)
{
    struct resolver *resolver = git->resolver;
    strings granted = resolver->out.writable, files = {0};
    const char *around;

    TRY(git->protects =
            resolver_derive(resolver, RULE_READONLY, "baseline:git", "git's hooks and settings"));
    TRY(git->runs =
            resolver_derive(resolver, RULE_EXEC_ALLOW, "baseline:git-hooks", "git's hooks"));
    if (policy_value(resolver->policy, SETTING_PROJECT) && resolver_keeps_cwd(resolver))
        TRY(adopt_repository_around(git));
    VEC_EACH (folder, &granted)
        TRY(search(git, *folder, 0));
    /* The repository around a grant may have its hooks in it. */
    VEC_EACH (folder, &granted) {
        TRY(git_find_work_tree(git->arena, *folder, &around));
        if (around && !resolver_may_be_planted(resolver, around))
            TRY(add_work_tree(git, around, 0));
    }
    TRY(add_views(git));
    git->out->in_use = git->found.count;
    if (!granted.count)
        return 0;
    TRY(git_user_files(git->arena, resolver->caller->home, &files));
    TRY(git_programs_of_user(&git->programs, &files));
    TRY(protect_programs(git, true));
    VEC_EACH (repository, &git->found) {
        TRY(git_programs_of(&git->programs, repository));
        TRY(protect_programs(git, false));
    }
    git->out->unread = git->programs.trouble;
    return 0;
}

/* An update must not read what the task has written meanwhile, so it gets the same rules again. */
static int repeat(struct resolver *resolver, const struct resolved_git *earlier)
{
    size_t first = resolver->policy->rules.count;

    resolver->out.git = *earlier;
    VEC_EACH (rule, &earlier->rules)
        TRY(policy_add_rule(resolver->policy, *rule));
    VEC_EACH (path, &earlier->paths) {
        struct path_rule same = *path;

        same.rule += same.rule >= BLY_RULE_FIRST ? first : 0;
        if (same.place == PLACE_GRANT && (same.effects & EFFECT(BLY_WRITE)))
            TRY(VEC_PUSH(resolver->arena, &resolver->out.writable, same.path));
        TRY(resolver_add(resolver, same));
    }
    return 0;
}

int resolve_git(struct resolver *resolver, const struct request *request)
{
    struct resolved_git *out = &resolver->out.git;
    size_t rules = resolver->policy->rules.count, paths = resolver->out.paths.count;

    if (request->earlier_git)
        return repeat(resolver, request->earlier_git);
    TRY(find_and_protect(&(struct git_resolver){
        resolver, resolver->arena, out, request,
        .programs = {.arena = resolver->arena, .home = resolver->caller->home}}));
    /* A review's layers keep the task from them, and it withholds what the task changes. */
    if (!request->review)
        TRY(resolve_host_settings(resolver));
    for (size_t i = rules; i < resolver->policy->rules.count; i++)
        TRY(VEC_PUSH(resolver->arena, &out->rules, resolver->policy->rules.at[i]));
    for (; paths < resolver->out.paths.count; paths++) {
        struct path_rule path = resolver->out.paths.at[paths];

        path.rule -= path.rule >= BLY_RULE_FIRST ? rules : 0;
        TRY(VEC_PUSH(resolver->arena, &out->paths, path));
    }
    return 0;
}
