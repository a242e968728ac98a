/* `bailey home`: lists and removes the private homes that last. */
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/event.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/verbs.h"
#include "enforce/leftovers.h"
#include "ipc/helper.h"
#include "policy/values.h"
#include "sandbox/home.h"

static int open_store(struct arena *arena, const struct caller *caller, const char **path)
{
    TRY(helper_drop_privilege(HELPER_OWNER, caller));
    NEED(*path = home_store_path(arena, caller));
    int store = open(*path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return store < 0 ? fail_errno("cannot open %s", *path) : store;
}

static bool is_name(const char *name)
{
    return !strchr(".-", *name) && !name[strspn(name, HOME_NAME_LETTERS)];
}

/* Returns it locked, and is -EBUSY while a sandbox has it. */
static int open_idle(int store, const char *name)
{
    SCOPED_FD home = is_name(name) ? open_exact(store, name, O_RDONLY | O_DIRECTORY) : -ENOENT;

    if (home == -ENOENT)
        return fail(ENOENT, "there is no home '%s'; 'bailey home list' shows them", name);
    TRY(home);
    if (flock(home, LOCK_EX | LOCK_NB) == 0)
        return fd_take(&home);
    return errno == EWOULDBLOCK
               ? fail(EBUSY, "the home %s is in use; 'bailey ps' shows what is running", name)
               : fail_errno("cannot lock the home %s", name);
}

static int describe(struct arena *arena, int store, const char *path, const char *name,
                    json_t *list)
{
    const char *link = path_join(arena, name, HOME_LATEST_FOLDER);
    SCOPED_FD idle = open_idle(store, name);
    char folder[PATH_MAX] = "", used[32] = "";
    struct stat status = {0};
    struct tm local;

    NEED(link);
    if (idle < 0 && idle != -EBUSY)
        return idle == -ENOENT ? 0 : idle;
    if (readlinkat(store, link, folder, sizeof(folder) - 1) > 0 &&
        fstatat(store, link, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        localtime_r(&status.st_mtime, &local))
        strftime(used, sizeof(used), "%F %R", &local);
    if (!list) {
        print_line(stdout, "%-36s  %-6s  %-16s  %s", name, idle < 0 ? "in use" : "idle", used,
                   folder);
        return 0;
    }
    NEED(json_array_append_new(
             list, json_pack("{ss sb so so so}", "name", name, "in_use", idle < 0, "last_used",
                             json_time(status.st_mtim), "folder", json_text(folder), "path",
                             json_text(arena_printf(arena, "%s/%s/" HOME_FILES, path, name)))) ==
         0);
    return 0;
}

int verb_home_list(struct options *options, const struct caller *caller)
{
    struct arena *arena = options->policy.arena;
    json_auto_t *list = options->json ? json_array() : NULL;
    const char *path = NULL;
    SCOPED_FD store = open_store(arena, caller, &path);
    SCOPED_DIR *dir = store < 0 ? NULL : dir_open(store, ".");
    strings names = {0};

    NEED(list || !options->json);
    if (!dir && store != -ENOENT)
        return store < 0 ? store : fail_errno("cannot list %s", path);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *name = arena_strdup(arena, entry->d_name);

        NEED(name);
        if (is_name(name) && S_ISDIR(dir_entry_type(dir, entry)))
            TRY(VEC_PUSH(arena, &names, name));
    }
    strings_sort(&names);
    if (names.count && !list)
        printf("%-36s  %-6s  %-16s  %s\n", "NAME", "STATE", "LAST USED", "FROM");
    VEC_EACH (name, &names)
        TRY(describe(arena, store, path, *name, list));
    return list ? json_write(STDOUT_FILENO, json_incref(list)) : 0;
}

int verb_home_remove(struct options *options, const struct caller *caller)
{
    const char *path;
    SCOPED_FD store = open_store(options->policy.arena, caller, &path);

    if (!options->word_count)
        return fail(EINVAL, "name a home; 'bailey home list' shows them");
    if (store < 0)
        return store == -ENOENT ? fail(ENOENT, "there is no home '%s'", *options->words) : store;
    for (char **name = options->words; *name; name++) {
        SCOPED_FD home = open_idle(store, *name);

        TRY(home);
        TRY(leftover_remove_tree(store, *name));
        if (!options->json)
            print_line(stdout, "Removed %s.", *name);
    }
    const strings removed = {(const char **)options->words, options->word_count, 0};
    return options->json
               ? json_write(STDOUT_FILENO, json_pack("{so}", "removed", strings_to_json(&removed)))
               : 0;
}
