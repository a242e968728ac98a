/* The caller's PATH: finding a program as their shell would, and what a child finds there inside.
 */
#include <limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define SHADOWED_MAX 4096

bool is_program(const char *path)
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

int resolver_list_path(struct resolver *resolver, const char *search, strings *out)
{
    char *cursor = search ? arena_strdup(resolver->arena, search) : NULL;

    NEED(cursor);
    for (const char *folder; (folder = strsep(&cursor, ":"));) {
        NEED(folder = path_join(resolver->arena, resolver->caller->cwd, folder));
        TRY(VEC_PUSH(resolver->arena, out, folder));
    }
    return 0;
}

int resolver_find_on_path(struct resolver *resolver, const char *name, const char **out)
{
    strings folders = {0};

    TRY(resolver_list_path(resolver, resolver_search_path(resolver), &folders));
    VEC_EACH (folder, &folders) {
        NEED(*out = path_join(resolver->arena, *folder, name));
        if (is_system_program(resolver, *out))
            return 0;
    }
    *out = NULL;
    return 0;
}

typedef VEC(struct location) locations;

/* WSL puts Windows's folders on PATH. They are slow to list, and every file there looks like a
 * program. */
static bool is_of_windows(const char *folder)
{
    struct statfs status;

    return path_within(folder, "/mnt") && looked_at(folder, statfs(folder, &status)) == 0 &&
           status.f_type == V9FS_MAGIC;
}

/* The folders on PATH that exist, each once. */
static int locate_folders(struct resolver *resolver, locations *out)
{
    strings folders = {0}, seen = {0};
    struct location folder;

    TRY(resolver_list_path(resolver, resolver_search_path(resolver), &folders));
    VEC_EACH (path, &folders) {
        if (locate_with_memo(resolver->arena, *path, &resolver->folders, &folder) < 0 ||
            !S_ISDIR(folder.type) || strings_have(&seen, folder.path) || is_of_windows(folder.path))
            continue;
        TRY(VEC_PUSH(resolver->arena, &seen, folder.path));
        TRY(VEC_PUSH(resolver->arena, out, folder));
    }
    return 0;
}

static int list_entries(struct resolver *resolver, const char *folder, bool only_links,
                        strings *out)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (only_links && !S_ISLNK(dir_entry_type(dir, entry)))
            continue;
        const char *path = path_join(resolver->arena, folder, entry->d_name);
        NEED(path);
        TRY(VEC_PUSH(resolver->arena, out, path));
    }
    return 0;
}

static bool runs_already(const struct resolver *resolver, const char *path)
{
    struct location program;

    return locate_with_memo(resolver->arena, path, &resolver->folders, &program) < 0 ||
           is_system_path(program.path) || resolver_runs(resolver, program.path);
}

static int grant_folder(struct resolver *resolver, const struct location *folder, uint16_t rule)
{
    bool trusted =
        !resolver_may_change(resolver, folder) && !resolver_grants(resolver, folder->path);
    bool only_programs = !is_system_path(folder->path);
    const char *root = path_parent(resolver->arena, folder->path);
    struct location location;
    strings entries = {0};

    NEED(root);
    TRY(list_entries(resolver, folder->path, is_system_path(folder->path), &entries));
    VEC_EACH (path, &entries) {
        /* Within a toolchain that is granted whole, only a symlink can lead to something more. */
        if ((is_system_path(*path) || (trusted && resolver_runs(resolver, root))) &&
            runs_already(resolver, *path))
            continue;
        if (is_program(*path))
            TRY(resolve_toolchain(resolver, *path, rule, trusted, &location));
        else
            only_programs = false;
    }
    if (!trusted || !entries.count)
        return 0;
    /* One mount does for a folder that holds nothing else. */
    if (only_programs && !path_within(resolver->hosts_home, folder->path) &&
        !resolver_is_scratch(resolver, folder->path))
        return resolver_show(resolver, folder, PLACE_SYSTEM, EFFECTS_EXEC, rule);
    return resolver_add_links(resolver, folder, rule);
}

int resolve_path_toolchains(struct resolver *resolver)
{
    locations folders = {0};

    if (!policy_value(resolver->policy, SETTING_PROJECT))
        return 0;
    int rule =
        resolver_derive(resolver, RULE_EXEC_ALLOW, "baseline:path", "the toolchains on PATH");
    TRY(rule);
    TRY(locate_folders(resolver, &folders));
    VEC_EACH (folder, &folders)
        TRY(grant_folder(resolver, folder, rule));
    return 0;
}

/* Whether a child that tries `path` gets it to run. */
static bool runs_inside(struct resolver *resolver, const char *path, struct location *out)
{
    bool linked = false;

    if (locate_with_memo(resolver->arena, path, &resolver->folders, out) < 0 ||
        !resolver_runs(resolver, out->path))
        return false;
    VEC_EACH (rule, &resolver->out.paths)
        linked |= rule->place == PLACE_LINK && text_is(rule->path, path);
    return !out->links.count || linked || resolved_shows(&resolver->out, path);
}

static int add_shadowed(struct resolver *resolver, struct shadowed program)
{
    struct path_rule made = {
        .path = SHADOWED_FOLDER, .type = S_IFDIR, .place = PLACE_SHADOWED, .effects = EFFECTS_READ};

    if (!resolver->out.shadowed.count) {
        int rule = resolver_derive(resolver, RULE_PRIVATE, "baseline:path", SHADOWED_FOLDER);

        TRY(rule);
        made.rule = rule;
        TRY(resolver_add(resolver, made));
    }
    TRY(VEC_PUSH(resolver->arena, &resolver->out.shadowed, program));
    return resolver_add(resolver,
                        (struct path_rule){.path = path_join(resolver->arena, SHADOWED_FOLDER,
                                                             path_name(program.path)),
                                           .content = ".not-granted",
                                           .type = S_IFLNK,
                                           .place = PLACE_LINK,
                                           .rule = BLY_RULE_PASSAGE});
}

/* `path` is in folders->at[index]. */
static int check_program(struct resolver *resolver, const locations *folders, size_t index,
                         const char *path)
{
    const char *name = path_name(path), *other = NULL;
    struct location program = {0}, found;

    for (size_t i = index + 1; i < folders->count && !other; i++) {
        if (!S_ISREG(type_at(folders->at[i].path, name)))
            continue;
        NEED(other = path_join(resolver->arena, folders->at[i].path, name));
        other = is_program(other) && runs_inside(resolver, other, &found) ? other : NULL;
    }
    if (!other || !is_program(path) || runs_inside(resolver, path, &program) || !program.path ||
        text_is(program.path, found.path))
        return 0;
    for (size_t i = 0; i < index; i++)
        if (S_ISREG(type_at(folders->at[i].path, name)))
            return 0;
    /* A name grants nothing that a writable folder leads to. */
    bool by_name =
        !resolver_may_change(resolver, &program) || resolved_shows(&resolver->out, program.path);
    return add_shadowed(resolver, (struct shadowed){path, other, by_name ? name : program.path});
}

int resolve_shadowed(struct resolver *resolver)
{
    locations folders = {0};
    bool lacks_some = false;

    if (policy_variable(resolver->policy, "PATH"))
        return 0;
    TRY(locate_folders(resolver, &folders));
    for (size_t i = 0; i < folders.count; i++) {
        const char *folder = folders.at[i].path;
        bool whole = resolver_runs(resolver, folder);
        strings programs = {0};

        if (text_has_word("/usr/bin /usr/sbin /bin /sbin", ' ', folder))
            continue;
        /* In a folder that is granted whole, only a symlink can lead to something that is not. */
        TRY(list_entries(resolver, folder, whole, &programs));
        lacks_some |= !whole && programs.count;
        VEC_EACH (path, &programs)
            if (resolver->out.shadowed.count < SHADOWED_MAX)
                TRY(check_program(resolver, &folders, i, *path));
    }
    if (!lacks_some || policy_value(resolver->policy, SETTING_PROJECT))
        return 0;
    return resolver_hint(resolver,
                         (struct hint){.text = "not every program on your PATH is granted; --exec "
                                               "NAME grants one, and --use dev all",
                                       .exit_code = EXIT_NOT_FOUND});
}
