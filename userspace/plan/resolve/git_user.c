/*
 * The user's own git inside: their settings, as far as those hold nothing private and can work
 * there, and what git lacks in the sandbox.
 */
#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/shortage.h"
#include "base/text.h"
#include "base/text_stream.h"
#include "git/present.h"
#include "git/programs.h"
#include "plan/resolve/resolver.h"
#include "plan/substrate_traits.h"

/* The root is the sandbox's own whatever is granted, which /etc is not. */
#define FOLDER "/.gitconfig.d"
#define FILES_MAX 64

#define PASSED_KEYS                                                                                \
    "add advice alias am apply author bisect blame branch checkout clean clone color column "      \
    "commit committer diff feature fetch filter format fsck gc gpg grep help hook i18n index log " \
    "mailmap merge notes pack pretty protocol pull push rebase receive rerere revert safe sparse " \
    "stash status submodule tag trailer transfer user versionsort worktree core.abbrev "           \
    "core.attributesfile core.autocrlf core.bigfilethreshold core.checkstat core.commentchar "     \
    "core.commentstring core.compression core.eol core.excludesfile core.filemode "                \
    "core.hookspath core.ignorecase core.logallrefupdates core.precomposeunicode "                 \
    "core.preloadindex core.quotepath core.safecrlf core.symlinks core.trustctime "                \
    "core.untrackedcache core.whitespace init.defaultbranch init.defaultobjectformat "             \
    "init.defaultrefformat interactive.singlekey lfs.concurrenttransfers lfs.fetchexclude "        \
    "lfs.fetchinclude lfs.locksverify maintenance.auto remote.pushdefault"
/* These change only what is shown or how it is typed, so they apply where their program is seen. */
#define TOOL_KEYS                                                                                  \
    "core.editor core.pager pager sequence.editor interactive.difffilter diff.external "           \
    "diff.*.command diff.*.textconv"
/* These name a file, which is copied. */
#define FILE_KEYS                                                                                  \
    "core.excludesfile core.attributesfile commit.template mailmap.file diff.orderfile "           \
    "blame.ignorerevsfile gpg.*.allowedsignersfile"
/* Without these, a command that ends well may have done something else than outside. */
#define MISSED_KEYS "url init.templatedir core.sharedrepository remote lfs"

#define OWN_SETTINGS                                                                               \
    "[filter \"" GIT_DENIED_FILTER "\"]\n\tclean = git cat-file blob HEAD:%f\n\tsmudge = cat\n"    \
    "\trequired\n"
/* A plain `git push` sends a new branch under its own name. */
#define PRESET_SETTINGS "[push]\n\tdefault = current\n"

struct git_user {
    struct resolver *resolver;
    struct arena *arena;
    struct resolved_git *out;
    bool asked; /* git is known to be used */
    unsigned files;
    git_settings all;
    strings left_out, missed;
};

/* A sentence is said at the start if git is asked for, and else when a command fails as git does.
 */
static int advise(struct git_user *user, const char *sentence)
{
    NEED(sentence);
    return VEC_PUSH(user->arena, user->asked ? &user->out->warnings : &user->out->hints, sentence);
}

static int make_up(struct git_user *user, const char *content, const char **path)
{
    NEED(*path = arena_printf(user->arena, FOLDER "/%u", user->files++));
    return resolver_make_up_file(user->resolver, *path, content);
}

/* Gives the path of that file inside, or null. A symlink that a task could have made is no way. */
static int bring_file(struct git_user *user, const char *path, const char **inside)
{
    struct location file;
    struct blob content;

    NEED(path);
    *inside = NULL;
    if (locate(user->arena, path, NULL, &file) < 0 || !S_ISREG(file.type))
        return 0;
    if (resolved_shows(&user->resolver->out, file.path)) {
        *inside = file.path;
        return 0;
    }
    if (resolver_may_change(user->resolver, &file) || user->files >= FILES_MAX ||
        file_load(user->arena, AT_FDCWD, file.path, GIT_CONFIG_BYTES_MAX, &content) < 0)
        return 0;
    return make_up(user, content.data, inside);
}

static bool sees_program(const struct git_user *user, const char *command)
{
    char *folders = arena_strdup(user->arena, resolver_search_path(user->resolver));
    const char *name = arena_strndup(user->arena, command, strcspn(command, " \t"));
    struct location program;

    if (!name || !*name || text_has_word("true false", ' ', name))
        return true;
    for (const char *folder, *path; folders && (folder = strsep(&folders, ":"));)
        if (*folder == '/' && (path = path_join(user->arena, folder, name)) &&
            resolver_locate_system(user->resolver, path, &program) == 0 && S_ISREG(program.type) &&
            (user->resolver->image->root || resolved_shows(&user->resolver->out, program.path)))
            return true;
    return false;
}

/* An address with a user in it may hold a token, or lead to ssh, for which there is no key. */
static bool is_passed(const struct git_user *user, const struct git_setting *setting)
{
    if (git_setting_in(setting, TOOL_KEYS))
        return sees_program(user, setting->value ?: "");
    if (git_setting_in(setting, "url.*.insteadof url.*.pushinsteadof"))
        return !strchr(setting->subsection, '@') && !strchr(setting->value ?: "", '@');
    return git_setting_in(setting, PASSED_KEYS);
}

/* Only the form is named, since a subsection may be private. */
static int leave_out(struct git_user *user, const struct git_setting *setting)
{
    if (strings_have(&user->left_out, setting->form))
        return 0;
    if (git_setting_in(setting, MISSED_KEYS " " FILE_KEYS))
        TRY(VEC_PUSH(user->arena, &user->missed, setting->form));
    return VEC_PUSH(user->arena, &user->left_out, setting->form);
}

static int print_file(struct git_user *user, FILE *stream, const char *path, unsigned depth);

/* The condition stays, for git to judge inside, where paths are the same. */
static int print_include(struct git_user *user, FILE *stream, struct git_setting include,
                         unsigned depth)
{
    const char *home = user->resolver->caller->home, *colon = strchr(include.subsection ?: "", ':');
    const char *folder = path_parent(user->arena, include.file), *path;
    struct blob content;

    NEED(folder && (path = git_path(user->arena, home, folder, include.value)));
    if (depth == 10 || user->files >= FILES_MAX)
        return leave_out(user, &include);
    if (!colon)
        return include.subsection ? 0 : print_file(user, stream, path, depth + 1);
    TEXT_STREAM(text);
    TRY(print_file(user, text.file, path, depth + 1));
    TRY(text_stream_keep(&text, user->arena, &content));
    TRY(make_up(user, content.data, &include.value));
    if (text_after(include.subsection, "gitdir") &&
        (text_after(colon, ":./") || text_after(colon, ":~/")))
        NEED(include.subsection = arena_printf(
                 user->arena, "%.*s:%s%s", (int)(colon - include.subsection), include.subsection,
                 colon[1] == '.' ? folder : user->resolver->out.home, colon + 2));
    git_config_print(stream, &include, NULL);
    return 0;
}

static int print_setting(struct git_user *user, FILE *stream, struct git_setting setting)
{
    if (!is_passed(user, &setting))
        return leave_out(user, &setting);
    if (git_setting_in(&setting, FILE_KEYS) && setting.value &&
        strchr("/~", *setting.value ?: '.')) {
        const char *path = git_path(user->arena, user->resolver->caller->home, "/", setting.value);
        const char *inside;

        TRY(bring_file(user, path, &inside));
        if (!inside && S_ISREG(type_at("", path)))
            return leave_out(user, &setting);
        setting.value = inside ?: setting.value;
    }
    git_config_print(stream, &setting, NULL);
    return VEC_PUSH(user->arena, &user->all, setting);
}

static int print_file(struct git_user *user, FILE *stream, const char *path, unsigned depth)
{
    git_settings settings = {0};
    int result = git_settings_load(user->arena, path, &settings);

    if (result < 0 && !is_shortage(-result))
        NEED(user->out->unread = arena_strdup(user->arena, error_message()));
    VEC_EACH (setting, &settings)
        TRY(git_setting_includes(setting) ? print_include(user, stream, *setting, depth)
                                          : print_setting(user, stream, *setting));
    return is_shortage(-result) ? result : 0;
}

/* Git reads these two without being told to. */
static int print_defaults(struct git_user *user, FILE *stream)
{
    static const char *const pairs[][2] = {{"excludesFile", "git/ignore"},
                                           {"attributesFile", "git/attributes"}};
    const char *folder = git_user_folder(user->arena, user->resolver->caller->home), *inside;

    NEED(folder);
    ARRAY_EACH (pair, pairs) {
        TRY(bring_file(user, path_join(user->arena, folder, (*pair)[1]), &inside));
        if (inside)
            git_config_print(
                stream,
                &(struct git_setting){.section = "core", .name = (*pair)[0], .value = inside},
                NULL);
    }
    return 0;
}

static int bring_settings(struct git_user *user)
{
    struct resolver *resolver = user->resolver;
    const char *path;
    strings files = {0};
    struct blob content;
    TEXT_STREAM(text);

    fputs(policy_value(resolver->policy, SETTING_GIT) ? OWN_SETTINGS PRESET_SETTINGS : OWN_SETTINGS,
          text.file);
    TRY(print_defaults(user, text.file));
    TRY(git_user_files(user->arena, resolver->caller->home, &files));
    VEC_EACH (file, &files)
        TRY(print_file(user, text.file, *file, 0));
    TRY(text_stream_keep(&text, user->arena, &content));
    TRY(make_up(user, content.data, &path));
    TRY(resolver_make_up_file(resolver, "/etc/gitconfig", content.data));
    /* Under gVisor each grant is a filesystem, and git would not look above one. */
    if (has_user_space_kernel(policy_traits(resolver->policy)))
        TRY(resolver_set(resolver, &resolver->variables, "GIT_DISCOVERY_ACROSS_FILESYSTEM", "1"));
    /* A git that was built for another prefix would not look in /etc. */
    return resolver_set(resolver, &resolver->variables, "GIT_CONFIG_SYSTEM", path);
}

static const char *join(struct arena *arena, const char *start, const strings *words)
{
    VEC_EACH (word, words)
        start = start ? arena_printf(arena, "%s%s %s", start, word == words->at ? "" : ",", *word)
                      : NULL;
    return start;
}

static int name_left_out(struct git_user *user)
{
    static const char start[] = "these settings of your git do not apply inside:";

    if (!user->left_out.count)
        return 0;
    NEED(user->out->left_out = join(user->arena, start, &user->left_out));
    if (user->missed.count) {
        const char *sentence = join(user->arena, start, &user->missed);

        NEED(sentence);
        TRY(VEC_PUSH(user->arena, &user->out->warnings, sentence));
    }
    return user->missed.count == user->left_out.count
               ? 0
               : VEC_PUSH(user->arena, &user->out->hints, user->out->left_out);
}

static bool sees(const struct git_user *user, const char *folder, const char *value)
{
    const char *path = git_path(user->arena, user->resolver->caller->home, folder, value);
    struct location location;

    return path && locate(user->arena, path, NULL, &location) == 0 &&
           (!location.type || resolved_shows(&user->resolver->out, location.path));
}

/* The setting stays, so a commit fails and is not made without its signature. */
static int advise_on_signing(struct git_user *user)
{
    const struct git_setting *key = git_setting_find(&user->all, "user.signingkey");
    const char *where = key && strchr("/~", *(key->value ?: "") ?: '.') ? key->value : "~/.gnupg";

    if ((!git_setting_is_on(git_setting_find(&user->all, "commit.gpgsign")) &&
         !git_setting_is_on(git_setting_find(&user->all, "tag.gpgsign"))) ||
        (sees(user, "/", where) &&
         type_at("", absolute_path(user->arena, user->resolver->caller, where) ?: "")))
        return 0;
    return advise(user, "your git signs commits or tags, and the key stays outside, so those fail "
                        "inside; use --no-gpg-sign or --no-sign there, and sign afterwards");
}

/* A path in the repository's own files is only named, since a task may have put it there. */
static int advise_on_repository(struct git_user *user, const char *work_tree)
{
    struct resolver *resolver = user->resolver;
    const char *flag = resolver_may_be_planted(resolver, resolver->caller->cwd) ? "write" : "read";
    struct git_repository repository;
    struct location gitdir;
    strings borrowed = {0};

    TRY(git_find_gitdir(user->arena, work_tree, &gitdir));
    if (!S_ISDIR(gitdir.type) || !git_has_shape(gitdir.path))
        return 0;
    TRY(git_describe(user->arena, gitdir.path, &repository));
    const char *lacking = !resolved_shows(&resolver->out, work_tree)           ? work_tree
                          : !resolved_shows(&resolver->out, repository.common) ? repository.common
                                                                               : NULL;
    if (lacking)
        return advise(user, arena_printf(user->arena,
                                         "git needs more of this repository than is granted; add "
                                         "--%s %s",
                                         flag, lacking));
    TRY(git_list_alternates(
        user->arena, path_join(user->arena, repository.common, "objects") ?: "/", &borrowed));
    VEC_EACH (folder, &borrowed)
        if (!sees(user, "/", *folder))
            TRY(advise(user, arena_printf(user->arena,
                                          "this repository borrows objects; git needs --read %s",
                                          *folder)));
    git_settings own = git_settings_at(user->arena, repository.common, "config");
    VEC_EACH (setting, &own) {
        TRY(VEC_PUSH(user->arena, &user->all, *setting));
        if (!git_setting_in(setting, FILE_KEYS) || sees(user, work_tree, setting->value ?: ""))
            continue;
        const char *sentence =
            arena_printf(user->arena, "git's %s does not apply inside; add --read %s", setting->key,
                         setting->value);
        NEED(sentence);
        TRY(VEC_PUSH(user->arena, &user->out->warnings, sentence));
    }
    return 0;
}

/* The preset lets git run where other programs may not, and git-lfs is part of this user's git. */
static int allow_lfs(struct git_user *user)
{
    if (!user->asked || !git_setting_find(&user->all, "filter.lfs.process"))
        return 0;
    int rule = resolver_derive(user->resolver, RULE_EXEC_ALLOW, "baseline:git-lfs", "git-lfs");
    TRY(rule);
    int result = resolve_allowed_program(user->resolver, "git-lfs", rule);
    return result == -ENOENT || result == -EPERM ? 0 : result;
}

int resolve_git_user(struct resolver *resolver, const struct request *request)
{
    struct resolved_git *out = &resolver->out.git;
    bool preset = policy_value(resolver->policy, SETTING_GIT);
    struct git_user user = {resolver, resolver->arena, out,
                            .asked = preset || text_is(path_name(request->command ?: ""), "git")};
    const char *work_tree = NULL;

    if (preset || out->in_use)
        TRY(bring_settings(&user) ?: name_left_out(&user));
    if (resolver_keeps_cwd(resolver))
        TRY(git_find_work_tree(resolver->arena, resolver->caller->cwd, &work_tree));
    if (work_tree)
        TRY(advise_on_repository(&user, work_tree));
    TRY(advise_on_signing(&user));
    return preset ? allow_lfs(&user) : 0;
}
