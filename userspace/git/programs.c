#include "git/programs.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/shortage.h"
#include "base/text.h"

#define INCLUDES_MAX 256

/* The last names of the keys whose values are commands. An alias runs only when it is typed. */
#define COMMAND_NAMES                                                                              \
    "askpass clean cmd command difffilter driver editor external fsmonitor gitproxy helper pager " \
    "process program receivepack smudge sshcommand textconv uploadpack"

const char *git_user_folder(struct arena *arena, const char *home)
{
    const char *chosen = getenv("XDG_CONFIG_HOME");

    return chosen && *chosen == '/' ? chosen : path_join(arena, home, ".config");
}

int git_user_files(struct arena *arena, const char *home, strings *out)
{
    const char *global = getenv("GIT_CONFIG_GLOBAL"), *folder = git_user_folder(arena, home);
    struct git_setting no_system = {.value = getenv("GIT_CONFIG_NOSYSTEM") ?: ""};
    const char *files[] = {
        git_setting_is_on(&no_system) ? "" : getenv("GIT_CONFIG_SYSTEM") ?: "/etc/gitconfig",
        global ?: folder ? path_join(arena, folder, "git/config") : NULL,
        global ? "" : path_join(arena, home, ".gitconfig"),
    };

    ARRAY_EACH (file, files) {
        NEED(*file);
        if (**file == '/')
            TRY(VEC_PUSH(arena, out, *file));
    }
    return 0;
}

const char *git_path(struct arena *arena, const char *home, const char *folder, const char *value)
{
    value = text_after(value, ":(optional)") ?: value;
    return path_within(value, "~") ? arena_printf(arena, "%s%s", home, value + 1)
                                   : path_join(arena, folder, value);
}

int git_settings_load(struct arena *arena, const char *path, git_settings *out)
{
    struct blob text;
    int result = file_load(arena, AT_FDCWD, path, GIT_CONFIG_BYTES_MAX, &text);

    if (result < 0)
        return result == -ENOENT || result == -ENOTDIR ? 0 : result;
    result = git_config_parse(arena, text, out);
    VEC_EACH (setting, out)
        setting->file = path;
    return result < 0 ? fail_within(result, "%s", path) : 0;
}

bool git_setting_includes(const struct git_setting *setting)
{
    return setting->value && git_setting_in(setting, "include.path includeif.*.path");
}

static int add(struct git_programs *programs, enum git_program_kind kind, const char *path,
               bool relative)
{
    NEED(path);
    return VEC_PUSH(programs->arena, &programs->found, (struct git_program){kind, path, relative});
}

/* A condition may hold later, so every include counts. */
static int gather(struct git_programs *programs, const char *path, size_t *files, git_settings *out)
{
    struct arena *arena = programs->arena;
    const char *folder = path_parent(arena, path);
    git_settings own = {0};

    NEED(folder);
    int result = ++*files > INCLUDES_MAX ? fail(ELOOP, "%s includes too many files", path)
                                         : git_settings_load(arena, path, &own);
    if (result < 0 && is_shortage(-result))
        return result;
    if (result < 0)
        NEED(programs->trouble = arena_strdup(arena, error_message()));
    VEC_EACH (setting, &own) {
        TRY(VEC_PUSH(arena, out, *setting));
        if (!git_setting_includes(setting))
            continue;
        const char *included = git_path(arena, programs->home, folder, setting->value);
        TRY(add(programs, GIT_SETTINGS_FILE, included, false));
        TRY(gather(programs, included, files, out));
    }
    return 0;
}

/* No hook has a dot in its name, so samples and what was set aside are passed over. */
static int add_hooks(struct git_programs *programs, const char *folder, bool relative)
{
    TRY(add(programs, GIT_HOOKS_FOLDER, folder, relative));
    SCOPED_DIR *dir = S_ISDIR(type_at(folder, "")) ? opendir(folder) : NULL;
    if (!dir)
        looked_at(folder, -1);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (!strchr(entry->d_name, '.') && !S_ISDIR(dir_entry_type(dir, entry)))
            TRY(add(programs, GIT_HOOK, path_join(programs->arena, folder, entry->d_name),
                    relative));
    return 0;
}

/* With no `folder`, a relative path means nothing yet. */
static int add_named(struct git_programs *programs, enum git_program_kind kind, const char *folder,
                     const char *value)
{
    bool relative = *value != '/' && *value != '~';
    const char *path = git_path(programs->arena, programs->home, folder ?: "/", value);

    NEED(path);
    if (relative && !folder)
        return 0;
    if (kind == GIT_SCRIPT)
        return S_ISDIR(type_at(path, "")) ? 0 : add(programs, kind, path, relative);
    /* As husky arranges them, the hooks in "_" only call those of the folder above. */
    if (text_ends_with(path, "/_"))
        TRY(add_hooks(programs, path_parent(programs->arena, path) ?: path, relative));
    return add_hooks(programs, path, relative);
}

static int add_setting(struct git_programs *programs, const struct git_setting *setting,
                       const char *folder)
{
    char *words = arena_strdup(programs->arena, setting->value ?: "");

    NEED(words);
    if (*words && text_is(setting->key, "core.hookspath"))
        return add_named(programs, GIT_HOOKS_FOLDER, folder, words);
    if (*words && text_is(setting->key, "init.templatedir")) {
        NEED(words = path_join(programs->arena, words, "hooks"));
        return add_named(programs, GIT_HOOKS_FOLDER, NULL, words);
    }
    if (!text_has_word(COMMAND_NAMES, ' ', strrchr(setting->key, '.') + 1) ||
        text_is(setting->section, "alias"))
        return 0;
    for (const char *word; (word = strsep(&words, " \t\"'!"));)
        if (strchr(word, '/') && !strpbrk(word, "$%*="))
            TRY(add_named(programs, GIT_SCRIPT, folder, word));
    return 0;
}

int git_programs_of_user(struct git_programs *programs, const strings *files)
{
    size_t count = 0;

    VEC_EACH (file, files) {
        TRY(add(programs, GIT_SETTINGS_FILE, *file, false));
        TRY(gather(programs, *file, &count, &programs->user));
    }
    VEC_EACH (setting, &programs->user)
        TRY(add_setting(programs, setting, NULL));
    return 0;
}

int git_programs_of(struct git_programs *programs, const struct git_repository *repository)
{
    struct arena *arena = programs->arena;
    const char *folder = repository->work_tree ?: repository->gitdir;
    const char *hooks = path_join(arena, repository->common, "hooks");
    const char *files[] = {path_join(arena, repository->common, "config"),
                           path_join(arena, repository->gitdir, "config.worktree")};
    git_settings own = {0};
    size_t count = 0;

    NEED(hooks && files[0] && files[1]);
    ARRAY_EACH (file, files)
        TRY(gather(programs, *file, &count, &own));
    VEC_EACH (setting, &programs->user)
        TRY(add_setting(programs, setting, folder));
    VEC_EACH (setting, &own)
        TRY(add_setting(programs, setting, folder));
    return add_hooks(programs, hooks, false);
}
