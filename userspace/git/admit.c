#include "git/admit.h"

#include <fnmatch.h>

#include "base/name_index.h"
#include "base/path.h"
#include "base/text.h"
#include "base/text_stream.h"
#include "git/hash.h"
#include "git/index.h"
#include "git/present.h"

#define STRATEGIES "ort recursive resolve octopus ours subtree"
/* Every step of a rebase but exec. */
#define TODO_STEPS                                                                                 \
    "pick p revert reword r edit e squash s fixup f drop d label l reset t merge m update-ref u "  \
    "break b noop"

/* The first that matches counts. In a pattern, * also matches a slash. */
static const struct {
    enum git_part part;
    const char *folder, *names;
} parts[] = {
    {PART_UNKNOWN, "", "branches/* remotes/*"},
    {PART_TRANSIENT, "", "*.lock"},
    {PART_TEXT, "refs/", "heads"}, /* where refs are in a reftable */
    {PART_REF, "refs/", "*"},
    {PART_REFLOG, "logs/", "HEAD refs/*"},
    {PART_TRANSIENT, "objects/", "info/commit-graph* info/packs pack/multi-pack-index* *tmp*"},
    {PART_OBJECT, "objects/", "[0-9a-f][0-9a-f]/* pack/* info/alternates"},
    {PART_OBJECT, "", GIT_HOST_OBJECTS "/* lfs/*"},
    {PART_REF, "", "HEAD"},
    {PART_INDEX, "", "index"},
    {PART_CONFIG, "", "config config.worktree"},
    {PART_PACKED_REFS, "", "packed-refs"},
    {PART_REFTABLE, "", "reftable reftable/tables.list reftable/*.ref reftable/*.log"},
    {PART_LIST, "", "shallow info/exclude info/attributes"},
    {PART_TEXT, "",
     "AUTO_MERGE BISECT_ANCESTORS_OK BISECT_EXPECTED_REV BISECT_FIRST_PARENT BISECT_HEAD "
     "BISECT_LOG BISECT_NAMES BISECT_RUN BISECT_TERMS CHERRY_PICK_HEAD COMMIT_EDITMSG "
     "EDIT_DESCRIPTION FETCH_HEAD MERGE_AUTOSTASH MERGE_HEAD MERGE_MODE MERGE_MSG NOTES_EDITMSG "
     "ORIG_HEAD REBASE_HEAD REVERT_HEAD SQUASH_MSG TAG_EDITMSG description locked "
     "info/sparse-checkout rr-cache/*/preimage* rr-cache/*/postimage* rr-cache/*/thisimage*"},
    {PART_TEXT, "rebase-merge/",
     "allow_rerere_autoupdate amend author-script autostash cdate_is_adate current-fixups done "
     "drop_redundant_commits dropped end git-rebase-todo.backup gpg_sign_opt head-name "
     "ignore_date interactive keep_redundant_commits message message-fixup message-squash msgnum "
     "no-reschedule-failed-exec onto orig-head patch quiet refs-to-delete reschedule-failed-exec "
     "rewritten-list rewritten-pending signoff squash-onto stopped-sha strategy_opts trailer "
     "update-refs verbose"},
    {PART_TEXT, "rebase-apply/",
     "[0-9][0-9][0-9][0-9] abort-safety applying author-script autostash dirtyindex final-commit "
     "head-name info keep last messageid msg next onto orig-head original-commit patch quiet "
     "quoted-cr rebasing rerere-autoupdate rewritten scissors sign signoff threeway utf8 verbose"},
    {PART_TEXT, "sequencer/", "head abort-safety"},
    {PART_TODO, "", "rebase-merge/git-rebase-todo sequencer/todo"},
    {PART_STRATEGY, "", "rebase-merge/strategy rebase-apply/strategy"},
    {PART_PICK_OPTIONS, "", "sequencer/opts"},
    {PART_APPLY_OPTIONS, "", "rebase-apply/apply-opt"},
    {PART_REVISION, "", "BISECT_START"},
    {PART_RERERE_PATHS, "", "MERGE_RR"},
    {PART_SHARED_INDEX, "", "sharedindex.[0-9a-f]*[0-9a-f]"},
    {PART_COMMONDIR, "", "commondir"},
    {PART_BACK_LINK, "", "gitdir"},
    {PART_TRANSIENT, "",
     "gc.log gc.pid info/refs hooks/*.sample index.stash.* next-index-* packed-refs.new "
     "shallow_* sharedindex_* ADD_EDIT.patch rebased-patches rebase-apply/patch-merge-*"},
};

static bool matches_any(const char *patterns, const char *name)
{
    for (size_t length; *patterns; patterns += length + !!patterns[length]) {
        char pattern[64];

        length = strcspn(patterns, " ");
        *(char *)mempcpy(pattern, patterns, length) = '\0';
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    }
    return false;
}

enum git_part git_part_of(const char *name)
{
    ARRAY_EACH (row, parts)
        if (text_after(name, row->folder) && matches_any(row->names, text_after(name, row->folder)))
            return row->part;
    return PART_UNKNOWN;
}

bool git_ref_name_is_valid(const char *name)
{
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at <= ' ' || strchr("~^:?*[\\\x7f", *at))
            return false;
    return text_after(name, "refs/") && !strstr(name, "..") && !strstr(name, "/.") &&
           !strstr(name, "//") && !strstr(name, "@{") && !strstr(name, ".lock/") &&
           !text_ends_with(name, ".lock") && !strchr("./", name[strlen(name) - 1]);
}

bool git_may_be_work_tree(const struct git_context *context, const struct location *folder)
{
    struct location back;

    if (!folder->path || folder->links.count || !path_within_any(folder->path, context->roots) ||
        !git_path_is_safe(folder->path + 1))
        return false;
    return context->pending || (git_find_gitdir(context->arena, folder->path, &back) == 0 &&
                                back.path && text_is(back.path, context->gitdir));
}

static int refuse(const char *why)
{
    return fail(EINVAL, "%s", why);
}

/* Takes the next piece of `rest`, up to and with a separator. */
static bool next_piece(struct blob *rest, char separator, struct blob *piece)
{
    const char *end = rest->size ? memchr(rest->data, separator, rest->size) : NULL;

    *piece = (struct blob){rest->data, end ? (size_t)(end - rest->data) + 1 : rest->size};
    if (piece->size)
        *rest = (struct blob){rest->data + piece->size, rest->size - piece->size};
    return piece->size;
}

static int index_lines(struct arena *arena, struct blob text, struct name_index *out)
{
    for (struct blob line; next_piece(&text, '\n', &line);)
        TRY(name_index_add(arena, out, line));
    return 0;
}

/* The host's lines without those that the task removed, and then those that it added. */
static int merge_lines(struct arena *arena, struct git_versions versions, struct blob *out)
{
    struct name_index base = {0}, host = {0}, task = {0};
    struct blob line;
    TEXT_STREAM(text);

    TRY(index_lines(arena, versions.base, &base));
    TRY(index_lines(arena, versions.host, &host));
    TRY(index_lines(arena, versions.task, &task));
    while (next_piece(&versions.host, '\n', &line))
        if (name_index_find(&base, line) < 0 || name_index_find(&task, line) >= 0)
            fprintf(text.file, "%.*s%s", (int)line.size, line.data,
                    line.data[line.size - 1] == '\n' ? "" : "\n");
    while (next_piece(&versions.task, '\n', &line))
        if (name_index_find(&base, line) < 0 && name_index_find(&host, line) < 0)
            fwrite(line.data, 1, line.size, text.file);
    TRY(text_stream_keep(&text, arena, out));
    out->data = out->size ? out->data : NULL;
    return 0;
}

/* A step that the user's own list had may stay. */
static int filter_todo(struct git_context *context, struct git_versions versions, struct blob *out)
{
    struct name_index own = {0};
    TEXT_STREAM(text);

    TRY(index_lines(context->arena, versions.base, &own));
    for (struct blob line; next_piece(&versions.task, '\n', &line);) {
        const char *start = line.data + strspn(line.data, " \t"), *sentence;
        char step[16];

        snprintf(step, sizeof(step), "%.*s", (int)strcspn(start, " \t\r\n"), start);
        if (strchr("\n#;", *start ?: '-') || text_has_word(TODO_STEPS, ' ', *step ? step : "-") ||
            name_index_find(&own, line) >= 0) {
            fwrite(line.data, 1, line.size, text.file);
            continue;
        }
        NEED(sentence =
                 arena_printf(context->arena, "the step '%.*s', since it could run a program",
                              (int)strnlen(start, strcspn(start, "\n") % 200), start));
        TRY(VEC_PUSH(context->arena, &context->dropped, sentence));
    }
    return text_stream_keep(&text, context->arena, out);
}

static int note_fixed(struct git_context *context, const strings *changed)
{
    VEC_EACH (name, changed) {
        if (!path_within_any(*name, &context->fixed))
            continue;
        const char *sentence = arena_printf(
            context->arena,
            "git now has another version of %s, but the file is protected and stays as it was; "
            "look at git diff, and git restore takes git's version",
            *name);
        NEED(sentence);
        TRY(VEC_PUSH(context->arena, &context->remarks, sentence));
    }
    return 0;
}

static int merge_index(struct git_context *context, struct git_versions versions, struct blob *out)
{
    struct arena *arena = context->arena;
    struct git_index base, host, task, merged;
    strings changed = {0};

    if (!versions.task.data)
        return refuse("without it every file would seem to be deleted");
    TRY(git_index_parse(arena, versions.task, context->hash_size, &task));
    TRY(git_index_read(arena, versions.base, context->hash_size, &base));
    TRY(git_index_read(arena, versions.host, context->hash_size, &host));
    *out = versions.task;
    if (task.split || base.split || host.split || (!versions.host.data && !context->denied.count))
        return task.has_offsets ? git_index_write(arena, &task, 0, out) : 0;
    TRY(git_index_merge(arena, &base, &host, &task, &context->denied, &merged, &changed));
    merged.racy_from = context->racy_from;
    TRY(note_fixed(context, &changed));
    *out = versions.host;
    return changed.count ? git_index_write(arena, &merged, 0, out) : 0;
}

static bool is_object_name(const struct git_context *context, const char *text, char after)
{
    return strspn(text, GIT_HEX) == 2 * context->hash_size && text[2 * context->hash_size] == after;
}

/*
 * Some tools note a commit in a file of their own, as the id of the project. To git that is at
 * most one more ref.
 */
static bool only_names_object(const struct git_context *context, const char *name, struct blob text)
{
    size_t length = 2 * context->hash_size;

    return text.data && !name[strspn(name, LOWER_CASE)] &&
           !text_has_word("branches hooks remotes " GIT_CARRIED_FOLDERS " " GIT_STORE_FOLDERS, ' ',
                          name) &&
           (text.size == length || text.size == length + 1) &&
           is_object_name(context, text.data, text.size == length ? '\0' : '\n');
}

static int check_ref(const struct git_context *context, const char *name, const char *line)
{
    const char *target = text_after(line, "ref: ");

    if (!text_is(name, "HEAD") && !git_ref_name_is_valid(name))
        return refuse("no ref may have that name");
    if (target ? git_ref_name_is_valid(target) || text_is(target, "refs/heads/.invalid")
               : is_object_name(context, line, '\0'))
        return 0;
    return refuse("it names neither an object nor a ref");
}

/* So no folder of logs can be given a HEAD and a config, and pass for a repository. */
static int check_reflog(const struct git_context *context, struct blob text)
{
    for (struct blob line; next_piece(&text, '\n', &line);)
        if (!is_object_name(context, line.data, ' ') ||
            !is_object_name(context, strchr(line.data, ' ') + 1, ' '))
            return refuse("it is not a reflog");
    return 0;
}

static int check_pick_options(struct arena *arena, struct blob text)
{
    git_settings settings = {0};

    TRY(git_config_parse(arena, text, &settings));
    VEC_EACH (setting, &settings)
        if (!text_is(setting->section, "options") ||
            (text_is(setting->key, "options.strategy") &&
             !text_has_word(STRATEGIES, ' ', setting->value ?: "-")))
            return refuse("it names a merge strategy that is not git's own");
    return 0;
}

static int check_apply_options(char *line)
{
    for (const char *word; (word = strsep(&line, " "));)
        if (*word && !matches_any("'-[Cp][0-9]' '--whitespace=*' '--ignore-*' '--reject' "
                                  "'--exclude=*' '--include=*'",
                                  word))
            return refuse("it has an option that could write outside the work tree");
    return 0;
}

/* Git copies each of these files into its cache, and writes a recorded resolution over it. */
static int check_rerere_paths(struct blob text)
{
    for (struct blob entry; next_piece(&text, '\0', &entry);) {
        const char *path = strchr(entry.data, '\t');

        if (!path || !git_path_is_safe(path + 1))
            return refuse("it has a path outside the work tree");
    }
    return 0;
}

static int check_back_link(const struct git_context *context, struct blob text)
{
    struct location file;

    TRY(git_follow(context->arena, context->gitdir, text, "", &file));
    if (file.path && text_is(path_name(file.path), ".git")) {
        NEED(file.path = path_parent(context->arena, file.path));
        if (git_may_be_work_tree(context, &file))
            return 0;
    }
    return refuse("its work tree is not in a folder that the task may write");
}

static int check_commondir(const struct git_context *context, const char *line)
{
    const char *above = path_parent(context->arena, context->gitdir), *common;

    NEED(above && (common = path_parent(context->arena, above)));
    if (text_is(line, "../..") && text_is(path_name(above), "worktrees") &&
        (context->pending || git_has_shape(common)))
        return 0;
    return refuse("it would make git read another folder's settings");
}

/* For a part that is one line, with no NUL in it. */
static int check_line(const struct git_context *context, enum git_part part, const char *name,
                      struct blob text)
{
    char *line = arena_strndup(context->arena, text.data,
                               text.size - (text.size && text.data[text.size - 1] == '\n'));

    NEED(line);
    if (strlen(text.data) != text.size || strchr(line, '\n'))
        return refuse("it is not one line of text");
    if (part == PART_REF)
        return check_ref(context, name, line);
    if (part == PART_APPLY_OPTIONS)
        return check_apply_options(line);
    if (part == PART_COMMONDIR)
        return check_commondir(context, line);
    if (part == PART_STRATEGY && !text_has_word(STRATEGIES, ' ', *line ? line : "-"))
        return refuse("it names a merge strategy that is not git's own");
    return line[strspn(line, " \t")] == '-' ? refuse("git would take it for an option") : 0;
}

static int check_content(const struct git_context *context, enum git_part part, const char *name,
                         struct blob text)
{
    struct git_index shared;

    switch (part) {
    case PART_REF:
    case PART_APPLY_OPTIONS:
    case PART_COMMONDIR:
    case PART_STRATEGY:
    case PART_REVISION:
        return check_line(context, part, name, text);
    case PART_REFLOG:
        return check_reflog(context, text);
    case PART_PICK_OPTIONS:
        return check_pick_options(context->arena, text);
    case PART_RERERE_PATHS:
        return check_rerere_paths(text);
    case PART_BACK_LINK:
        return check_back_link(context, text);
    case PART_SHARED_INDEX:
        TRY(git_index_parse(context->arena, text, context->hash_size, &shared));
        return shared.split || shared.has_offsets ? refuse("it cannot be checked") : 0;
    default:
        return 0;
    }
}

int git_admit(struct git_context *context, const char *name, struct git_versions versions,
              struct blob *out)
{
    enum git_part part = git_part_of(name);
    bool both = !blob_is(versions.host, versions.base);

    if (part == PART_UNKNOWN) {
        *out = versions.task;
        return only_names_object(context, name, versions.task) &&
                       (!versions.host.data || only_names_object(context, name, versions.host))
                   ? 0
                   : refuse("it is not known to be harmless");
    }
    if (part == PART_LIST)
        TRY(git_withdraw_lines(context->arena, &versions.task));
    if (part == PART_INDEX)
        return merge_index(context, versions, out);
    if (!versions.task.data && text_has_word("HEAD config commondir gitdir", ' ', name))
        return refuse("the repository needs it");
    if (part == PART_CONFIG)
        return git_admit_settings(context, name, versions, out);
    *out = versions.task;
    if (versions.task.data && part == PART_TODO)
        return filter_todo(context, versions, out);
    /* A line that the user's own reflog had is not the task's fault. */
    size_t known = part == PART_REFLOG && versions.base.size && versions.task.data &&
                           text_ends_with(versions.base.data, "\n") &&
                           text_after(versions.task.data, versions.base.data)
                       ? strlen(versions.base.data)
                       : 0;
    if (versions.task.data)
        TRY(check_content(context, part, name,
                          (struct blob){versions.task.data + known, versions.task.size - known}));
    if (!both || blob_is(versions.task, versions.host))
        return 0;
    if (part == PART_LIST || part == PART_REFLOG)
        return merge_lines(context->arena, versions, out);
    /* The stash is its reflog, where the host's entries stay below the task's. */
    if ((part == PART_REF || part == PART_REFTABLE) &&
        !(text_is(name, "refs/stash") && versions.task.data))
        return fail(EEXIST, "the host changed it too");
    return 0;
}
