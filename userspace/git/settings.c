/* Merges the task's changes to a config into the host's, key by key, if they are harmless. */
#include "base/name_index.h"
#include "base/text.h"
#include "base/text_stream.h"
#include "git/admit.h"

/* Older gits misread a longer line when they rename a section. */
#define LINE_BYTES_MAX 900

#define HARMLESS_KEYS                                                                              \
    "advice author color committer i18n sparse user.name user.email init.defaultbranch "           \
    "core.abbrev core.autocrlf core.eol core.filemode core.ignorecase core.logallrefupdates "      \
    "core.precomposeunicode core.quotepath core.safecrlf core.sparsecheckout core.splitindex "     \
    "core.sparsecheckoutcone core.symlinks core.untrackedcache core.whitespace "                   \
    "extensions.worktreeconfig extensions.relativeworktrees "                                      \
    "index.sparse index.version branch.autosetupmerge branch.autosetuprebase branch.sort "         \
    "branch.*.description branch.*.merge branch.*.rebase remote.*.fetch remote.*.prune "           \
    "remote.*.promisor remote.*.partialclonefilter remote.*.tagopt remote.*.gh-resolved "          \
    "submodule.active submodule.recurse submodule.*.active submodule.*.branch "                    \
    "submodule.*.shallow diff.algorithm diff.renames fetch.prune gc.auto maintenance.auto "        \
    "log.date log.decorate merge.conflictstyle merge.ff pull.ff pull.rebase push.default "         \
    "push.autosetupremote push.followtags rebase.autosquash rebase.autostash rebase.updaterefs "   \
    "rerere.enabled rerere.autoupdate status.short status.branch tag.sort "                        \
    "lfs.repositoryformatversion lfs.*.access lfs.*.locksverify filter.*.required"
#define PLACE_KEYS "branch.*.remote branch.*.pushremote remote.pushdefault extensions.partialclone"
#define URL_KEYS "remote.*.url remote.*.pushurl submodule.*.url"
#define NEW_REMOTE_KEYS "remote.*.mirror remote.*.push"
#define NEW_REPOSITORY_KEYS                                                                        \
    "core.bare core.sharedrepository extensions.objectformat extensions.refstorage "               \
    "core.repositoryformatversion receive.denynonfastforwards"

/* Keys that name a command, with the values that are harmless. */
static const char *const harmless_pairs[][2] = {
    {"submodule.*.update", "checkout,rebase,merge,none"},
    {"filter.*.clean", "git-lfs clean -- %f"},
    {"filter.*.smudge", "git-lfs smudge -- %f,git-lfs smudge --skip -- %f"},
    {"filter.*.process", "git-lfs filter-process,git-lfs filter-process --skip"},
};

enum config_side {
    BASE,
    HOST,
    TASK,
    SIDES
};

struct config_key {
    VEC(const struct git_setting *) at[SIDES];
    bool replaced, printed;
};

struct config_merge {
    struct git_context *context;
    bool is_main; /* and not a work tree's own, which adds to that */
    git_settings settings[SIDES];
    struct name_index names;
    VEC(struct config_key) keys;
};

static struct config_key *find_key(const struct config_merge *merge, const char *key)
{
    int place = key ? name_index_find(&merge->names, blob_of(key)) : -1;

    return place < 0 ? NULL : &merge->keys.at[place];
}

static int add_side(struct config_merge *merge, enum config_side side, struct blob text)
{
    struct arena *arena = merge->context->arena;

    TRY(git_config_parse(arena, text, &merge->settings[side]));
    VEC_EACH (setting, &merge->settings[side]) {
        int place = name_index_add(arena, &merge->names, blob_of(setting->key));

        TRY(place);
        if ((size_t)place == merge->keys.count)
            TRY(VEC_PUSH(arena, &merge->keys, (struct config_key){0}));
        TRY(VEC_PUSH(arena, &merge->keys.at[place].at[side], setting));
    }
    return 0;
}

static bool agree(const struct config_key *key, enum config_side one, enum config_side other)
{
    for (size_t i = 0; i < key->at[one].count && i < key->at[other].count; i++)
        if (!text_is(key->at[one].at[i]->value ?: "true", key->at[other].at[i]->value ?: "true"))
            return false;
    return key->at[one].count == key->at[other].count;
}

/* Git passes names and values to other programs as arguments. */
static bool is_plain(const char *text, bool lines)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' && !(lines && strchr("\n\t", *at)))
            return false;
    return (lines || *text != '-') && strlen(text) <= LINE_BYTES_MAX;
}

/* Another scheme, or "NAME::", runs a helper; and ssh may give a host's name to a shell. */
static bool is_plain_url(const char *url)
{
    size_t scheme = strcspn(url, ":/");
    char name[8] = "";

    if (url[scheme] != ':')
        return true;
    snprintf(name, sizeof(name), "%.*s", (int)scheme, url);
    if (text_after(url + scheme, "::") ||
        (text_after(url + scheme, "://") && !text_has_word("https http ssh git file", ' ', name)))
        return false;
    return !url[strspn(url, LETTERS_AND_DIGITS "@:/._~+-[]%")] && !strstr(url, "//-") &&
           !strstr(url, "@-") && (!strchr(url, '%') || text_has_word("https http file", ' ', name));
}

static bool is_harmless(const struct config_merge *merge, const struct git_setting *setting,
                        bool removed)
{
    const struct git_context *context = merge->context;
    const char *value = setting->value ?: "true";
    struct location folder;

    if (text_is(setting->form, "remote.*.tagopt"))
        value = text_has_word("--tags --no-tags", ' ', value) ? "" : value;
    if (!removed && (!is_plain(value, text_is(setting->form, "branch.*.description")) ||
                     !is_plain(setting->subsection ?: "", false)))
        return false;
    ARRAY_EACH (pair, harmless_pairs)
        if (text_is(setting->form, (*pair)[0]))
            return text_has_word((*pair)[1], ',', value);
    /* Git raises it with the first extension, and with any other value would refuse to work. */
    if (text_is(setting->key, "core.repositoryformatversion") && !removed && text_is(value, "1"))
        return true;
    if (text_is(setting->key, "core.worktree"))
        return removed ||
               (git_follow(context->arena, context->gitdir, blob_of(value), "", &folder) == 0 &&
                git_may_be_work_tree(context, &folder));
    if (git_setting_in(setting, URL_KEYS " " PLACE_KEYS))
        return removed || is_plain_url(value);
    return git_setting_in(setting, HARMLESS_KEYS " " NEW_REMOTE_KEYS) ||
           (merge->is_main && !merge->settings[BASE].count &&
            git_setting_in(setting, NEW_REPOSITORY_KEYS));
}

/* The user's next push would go to the task's choice, with the user's login. */
static bool redirects(const struct config_merge *merge, const struct config_key *key,
                      const struct git_setting *setting)
{
    if (!git_setting_in(setting, URL_KEYS " " NEW_REMOTE_KEYS))
        return false;
    const struct config_key *url =
        find_key(merge, arena_printf(merge->context->arena, "%s.%s.url", setting->section,
                                     setting->subsection));
    return !merge->is_main ||
           (url && url->at[BASE].count && (url->at[TASK].count || key->at[TASK].count));
}

static const char *objection(const struct config_merge *merge, const struct config_key *key,
                             const struct git_setting *named)
{
    enum config_side side = key->at[TASK].count ? TASK : BASE;

    VEC_EACH (setting, &key->at[side])
        if (!is_harmless(merge, *setting, side == BASE))
            return "it is not known to be harmless";
    if (redirects(merge, key, named))
        return "it changes where an existing remote leads";
    return agree(key, HOST, BASE) ? NULL : "the host changed it too";
}

/* A push may go there later, so the user hears of it. */
static int note_destination(const struct config_merge *merge, const struct git_setting *setting)
{
    const char *value = setting->value ?: "", *sentence;

    if ((merge->is_main && !merge->settings[BASE].count) ||
        !(git_setting_in(setting, "remote.*.url remote.*.pushurl") ||
          (git_setting_in(setting, PLACE_KEYS) && strpbrk(value, ":/"))))
        return 0;
    NEED(sentence = arena_printf(merge->context->arena, "the task set git's %s to %s", setting->key,
                                 value));
    return VEC_PUSH(merge->context->arena, &merge->context->remarks, sentence);
}

/* git submodule deinit ends well though it cannot remove the gitfile. */
static int note_half_removed(struct git_context *context, const struct git_setting *work_tree)
{
    struct location folder;
    const char *sentence;

    TRY(git_follow(context->arena, context->gitdir, blob_of(work_tree->value ?: ""), "", &folder));
    if (!folder.path || !type_at(folder.path, ".git"))
        return 0;
    NEED(sentence = arena_printf(context->arena,
                                 "the submodule %s is only half removed, since its .git is "
                                 "read-only inside; delete what is in that folder to finish",
                                 folder.path));
    return VEC_PUSH(context->arena, &context->remarks, sentence);
}

static int judge_key(struct config_merge *merge, struct config_key *key)
{
    struct git_context *context = merge->context;

    if (agree(key, TASK, BASE) || agree(key, TASK, HOST))
        return 0;
    const struct git_setting *setting = key->at[key->at[TASK].count ? TASK : BASE].at[0];
    const char *why = objection(merge, key, setting), *sentence;
    /* The task was shown another value; see git_present(). */
    if (why && text_is(setting->key, "core.sharedrepository") && !git_setting_is_on(setting))
        return 0;
    if (why) {
        NEED(sentence =
                 arena_printf(context->arena, "the setting %.200s, since %s", setting->key, why));
        return VEC_PUSH(context->arena, &context->dropped, sentence);
    }
    key->replaced = true;
    if (text_is(setting->key, "core.worktree") && !key->at[TASK].count)
        return note_half_removed(context, setting);
    VEC_EACH (value, &key->at[TASK])
        TRY(note_destination(merge, *value));
    return 0;
}

/* Writes the task's values of the keys that are still to come, in one section or in all. */
static void print_rest(const struct config_merge *merge, FILE *stream,
                       const struct git_setting *section)
{
    const struct git_setting *previous = section;

    VEC_EACH (setting, &merge->settings[TASK]) {
        struct config_key *key =
            !section || git_same_section(setting, section) ? find_key(merge, setting->key) : NULL;

        if (!key || !key->replaced || key->printed || key->at[HOST].count)
            continue;
        git_config_print(stream, setting, previous);
        previous = setting;
        key->printed = setting == key->at[TASK].at[key->at[TASK].count - 1];
    }
}

static void print_part(FILE *stream, struct blob text, size_t from, size_t to)
{
    if (from < to)
        fwrite(text.data + from, 1, to - from, stream);
}

/* The settings below one header of the host's. The header goes if nothing is left below it. */
static int print_section(const struct config_merge *merge, FILE *stream, struct blob text,
                         const struct git_setting *first, const struct git_setting *last)
{
    size_t at = first->header_end;
    bool kept = false;
    TEXT_STREAM(body);

    for (const struct git_setting *setting = first; setting <= last; at = setting++->end) {
        struct config_key *key = find_key(merge, setting->key);

        print_part(body.file, text, at, key->replaced ? setting->start : setting->end);
        if (!key->replaced && text.data[setting->end - 1] != '\n')
            fputc('\n', body.file);
        kept |= !key->replaced;
        for (size_t i = 0; key->replaced && !key->printed && i < key->at[TASK].count; i++)
            git_config_print(body.file, key->at[TASK].at[i], setting);
        key->printed = true;
    }
    print_rest(merge, body.file, first);
    NEED(fflush(body.file) == 0);
    if (kept || body.data[strspn(body.data, " \t\r\n")]) {
        print_part(stream, text, first->header, first->header_end);
        fwrite(body.data, 1, body.size, stream);
    }
    return 0;
}

/* The host's text keeps its comments and its order. */
static int print_merged(const struct config_merge *merge, struct blob host, struct blob *out)
{
    const git_settings *settings = &merge->settings[HOST];
    size_t at = 0;
    TEXT_STREAM(text);

    for (size_t first = 0, last; first < settings->count; first = last + 1) {
        for (last = first; last + 1 < settings->count &&
                           settings->at[last + 1].header_end == settings->at[first].header_end;)
            last++;
        print_part(text.file, host, at, settings->at[first].header);
        TRY(print_section(merge, text.file, host, &settings->at[first], &settings->at[last]));
        at = settings->at[last].end;
    }
    print_part(text.file, host, at, host.size);
    if (at < host.size && host.data[host.size - 1] != '\n')
        fputc('\n', text.file);
    print_rest(merge, text.file, NULL);
    return text_stream_keep(&text, merge->context->arena, out);
}

/* A last line that ends in a backslash, say, would make more of the next one than was judged. */
static int check_merged(const struct config_merge *merge, struct blob text)
{
    git_settings settings = {0};
    size_t count = 0;

    TRY(git_config_parse(merge->context->arena, text, &settings));
    VEC_EACH (key, &merge->keys)
        count += key->at[key->replaced ? TASK : HOST].count;
    return count == settings.count ? 0 : fail(EINVAL, "it cannot be merged with the host's");
}

int git_admit_settings(struct git_context *context, const char *name, struct git_versions versions,
                       struct blob *out)
{
    struct config_merge merge = {.context = context, .is_main = text_is(name, "config")};
    bool changes = false;

    TRY(add_side(&merge, BASE, versions.base));
    TRY(add_side(&merge, HOST, versions.host));
    TRY(add_side(&merge, TASK, versions.task));
    VEC_EACH (key, &merge.keys) {
        TRY(judge_key(&merge, key));
        changes |= key->replaced;
    }
    *out = versions.host;
    if (!changes)
        return 0;
    TRY(print_merged(&merge, versions.host, out));
    return check_merged(&merge, *out);
}
