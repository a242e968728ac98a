#include "review/git.h"

#include <strings.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/guard/store.h"
#include "git/hash.h"
#include "git/present.h"
#include "policy/compile/decide.h"
#include "review/git_index.h"
#include "review/store.h"

#define REASON "it could make git run a program"

/* What the file will hold. The data is null if it will be no regular file. */
static int read_after(const struct review *review, const char *path, struct blob *out)
{
    const struct change *change = review_find(review, path);

    *out = (struct blob){0};
    if (change && !S_ISREG(change->after.mode))
        return 0;
    const char *kept =
        change ? path_join(review->arena, REVIEW_FILES, change->after.content) : path;
    NEED(kept);
    int result = git_file_read(review->arena, review->fd, kept, out, NULL);
    return change || is_shortage(-result) ? result : 0;
}

/* In a review that is continued, the task is shown the pending version. */
static int present_file(struct layers *layers, struct git_context *context, const char *name)
{
    const struct review *review = layers->review;
    const char *path = path_join(review->arena, context->gitdir, name);
    struct stat status = {0};
    struct git_file shown = {0};
    struct blob content = {0};
    SCOPED_PLACE(place);

    NEED(path);
    const struct change *change = review_find(review, path);
    if (!path_within_any(path, &review->roots) || (change && !S_ISREG(change->after.mode)))
        return 0;
    const char *source =
        change ? path_join(review->arena, REVIEW_FILES, change->after.content) : path;
    NEED(source);
    int result = git_file_read(review->arena, review->fd, source, &content, &status);
    if (result < 0 && result != -ENOENT)
        return is_shortage(-result) ? result : 0;
    TRY(git_present(context, name, content, &shown.content));
    if (shown.content.data == content.data)
        return 0;
    shown.mode = change ? change->after.mode : status.st_mode;
    shown.modified = status.st_mtim;
    TRY(layers_reach(layers, path, &place));
    return git_file_renew(place.folder, place.name, &shown);
}

static int present_gitdir(struct layers *layers, const struct plan *plan, const char *gitdir)
{
    const struct review *review = layers->review;
    struct git_context context = {.arena = review->arena, .gitdir = gitdir};
    char *names = arena_strdup(review->arena, GIT_PRESENTED_FILES);
    struct git_repository repository;

    NEED(names);
    TRY(git_describe(review->arena, gitdir, &repository));
    git_settings settings = git_settings_at(review->arena, repository.common, "config");
    context.hash_size = git_hash_size(&settings);
    TRY(git_context_restrict(&context, &plan->denied, &plan->fixed));
    for (const char *name; (name = strsep(&names, " "));)
        TRY(present_file(layers, &context, name));
    VEC_EACH (remark, &context.remarks)
        say("%s", *remark);
    return 0;
}

static bool is_removed(const struct review *review, const char *folder)
{
    const struct change *change = review_find(review, folder);

    return change && !S_ISDIR(change->after.mode);
}

int review_git_present(struct layers *layers, const struct plan *plan)
{
    const struct review *review = layers->review;
    strings gitdirs = {0};

    VEC_EACH (top, &plan->resolved.git.reviewed)
        TRY(git_list_gitdirs(review->arena, *top, &gitdirs));
    VEC_EACH (gitdir, &gitdirs)
        if (!is_removed(review, *gitdir))
            TRY(present_gitdir(layers, plan, *gitdir));
    return 0;
}

static bool will_exist(const struct review *review, const char *folder, const char *name)
{
    SCOPED_ARENA scratch = {0};
    const char *path = path_join(&scratch, folder, name);
    const struct change *change = path ? review_find(review, path) : NULL;

    return !path || (change && change->after.mode) ||
           looked_at(path, lstat(path, &(struct stat){0})) == 0;
}

static bool will_have_shape(const struct review *review, const char *folder)
{
    return will_exist(review, folder, "HEAD") &&
           (will_exist(review, folder, "commondir") ||
            (will_exist(review, folder, "objects") && will_exist(review, folder, "refs")));
}

/* The host's own files there were never judged as a repository's, so it may not become one. */
static bool is_reshaped(const struct review *review, const char *folder)
{
    return S_ISDIR(type_at(folder, "")) && !git_has_shape(folder) &&
           will_have_shape(review, folder) && !folder_is_empty(AT_FDCWD, folder);
}

static bool will_be_gitdir(const struct review *review, const char *folder)
{
    return strcasecmp(path_name(folder), ".git") == 0 ||
           (will_have_shape(review, folder) && !is_reshaped(review, folder));
}

/* The innermost gitdir that holds `path`, or null. A work tree that is kept in one is not in it. */
static int find_gitdir(struct gitdir_finder *finder, const char *path, const char **out)
{
    struct arena *arena = finder->review->arena;
    const char *first = path_parent(arena, path), *folder = first;

    NEED(first);
    while (!(finder->known && text_is(folder, finder->known)) && !text_is(folder, "/") &&
           !will_be_gitdir(finder->review, folder) &&
           !(S_ISREG(type_at(folder, ".git")) && !text_is(path_name(path), ".git")))
        NEED(folder = path_parent(arena, folder));
    if (!finder->known || !text_is(folder, finder->known))
        finder->gitdir =
            !text_is(folder, "/") && will_be_gitdir(finder->review, folder) ? folder : NULL;
    finder->known = first;
    *out = finder->gitdir;
    return 0;
}

int review_git_hash_size(const struct review *review, const char *gitdir, size_t *out)
{
    const char *common = gitdir, *path;
    git_settings settings = {0};
    struct blob text;

    for (int up = 0; up < 2 && will_exist(review, gitdir, "commondir"); up++)
        NEED(common = path_parent(review->arena, common));
    NEED(path = path_join(review->arena, common, "config"));
    TRY(read_after(review, path, &text));
    git_config_parse(review->arena, text, &settings);
    *out = git_hash_size(&settings);
    return 0;
}

/* The names in the index that the task was shown as skipped, or could not change. */
static int list_restricted(const struct review *review, struct git_context *context)
{
    strings denied = {0}, fixed = {0};
    struct bly_table table;

    TRY(review_compile_restrictions(review, &table));
    VEC_EACH (seen, &review->snapshot) {
        if (!review->restrictions.count || decide_path(&table, seen->path, BLY_WRITE).allowed)
            continue;
        TRY(VEC_PUSH(review->arena, &fixed, seen->path));
        if (!decide_path(&table, seen->path, BLY_READ).allowed)
            TRY(VEC_PUSH(review->arena, &denied, seen->path));
    }
    return git_context_restrict(context, &denied, &fixed);
}

/* Checks the task's version against the host's present one, or an index against the one it had. */
static int admit(const struct review *review, const struct change *change,
                 struct git_context *context, struct git_versions *versions, struct blob *out)
{
    const char *name = change->path + strlen(context->gitdir) + 1;
    struct stat status = {0};

    *versions = (struct git_versions){0};
    context->roots = &review->roots;
    context->pending = true;
    TRY(review_git_hash_size(review, context->gitdir, &context->hash_size));
    if (text_is(name, "index"))
        TRY(list_restricted(review, context));
    TRY(read_after(review, change->path, &versions->task));
    int result = text_is(name, "index")
                     ? review_read_kept_index(review, change, &versions->host, &status)
                     : 0;
    if (result <= 0)
        result = git_file_read(review->arena, AT_FDCWD, change->path, &versions->host, &status);
    context->racy_from = status.st_mtime;
    versions->base = versions->host;
    return is_shortage(-result) ? result : git_admit(context, name, *versions, out);
}

static bool is_read_for_checks(const struct change *change, const char *gitdir)
{
    enum git_part part = git_part_of(change->path + strlen(gitdir) + 1);

    return S_ISREG(change->after.mode) && (part >= PART_CONFIG || part == PART_LIST);
}

/* Returns 1 if nothing is left of the change. One that is refused whole stays, to be withheld. */
static int filter_change(const struct review *review, struct change *change, const char *gitdir)
{
    struct git_context context = {.arena = review->arena, .gitdir = gitdir};
    struct git_versions versions;
    struct blob admitted = {0};
    int result = admit(review, change, &context, &versions, &admitted);

    if (result < 0)
        return is_shortage(-result) ? result : 0;
    VEC_EACH (part, &context.dropped)
        say("left out of %s: %s", change->path, *part);
    VEC_EACH (remark, &context.remarks)
        say("%s", *remark);
    if (blob_is(admitted, versions.host) || !admitted.data)
        return 1;
    return blob_is(admitted, versions.task)
               ? 0
               : store_keep(review, admitted, (struct timespec){.tv_nsec = UTIME_OMIT},
                            &change->after);
}

int review_git_filter(struct review *review)
{
    struct gitdir_finder finder = {.review = review};
    const char *gitdir;
    size_t kept = 0;

    VEC_EACH (change, &review->changes) {
        TRY(find_gitdir(&finder, change->path, &gitdir));
        int emptied = gitdir && is_read_for_checks(change, gitdir)
                          ? filter_change(review, change, gitdir)
                          : 0;
        TRY(emptied);
        change->done = emptied;
    }
    VEC_EACH (change, &review->changes)
        if (!change->done)
            review->changes.at[kept++] = *change;
    review->changes.count = kept;
    return 0;
}

static int follow_gitfile(const struct review *review, const struct change *change,
                          struct location *out)
{
    const char *folder = path_parent(review->arena, change->path);
    struct blob text;

    NEED(folder);
    TRY(read_after(review, change->path, &text));
    return git_follow(review->arena, folder, text, "gitdir: ", out);
}

int review_git_needed(struct gitdir_finder *finder, const struct change *change, const char **out)
{
    struct location gitdir = {0};

    if (text_is(path_name(change->path), ".git") && S_ISREG(change->after.mode))
        TRY(follow_gitfile(finder->review, change, &gitdir));
    else
        TRY(find_gitdir(finder, change->path, &gitdir.path));
    for (*out = NULL; gitdir.path;)
        TRY(find_gitdir(&(struct gitdir_finder){.review = finder->review}, *out = gitdir.path,
                        &gitdir.path));
    return 0;
}

/* These return 1 for a change that may land. */
static int judge_gitfile(const struct review *review, const struct change *change)
{
    struct location gitdir;

    TRY(follow_gitfile(review, change, &gitdir));
    return gitdir.path && path_within_any(gitdir.path, &review->roots) &&
           will_have_shape(review, gitdir.path) && will_be_gitdir(review, gitdir.path);
}

static int judge_part(const struct review *review, const struct change *change, const char *gitdir)
{
    struct git_context context = {.arena = review->arena, .gitdir = gitdir};
    enum git_part part = git_part_of(change->path + strlen(gitdir) + 1);
    struct git_versions versions;
    struct blob admitted = {0};
    bool may_name_object = part == PART_UNKNOWN && change->after.size <= GIT_HEX_SIZE;

    if (!S_ISREG(change->after.mode) || (part < PART_CONFIG && !may_name_object))
        return S_ISDIR(change->after.mode) || (S_ISREG(change->after.mode) && part != PART_UNKNOWN);
    int result = admit(review, change, &context, &versions, &admitted);
    if (result < 0)
        return is_shortage(-result) ? result : 0;
    return !context.dropped.count;
}

static int judge_change(struct gitdir_finder *finder, const struct change *change)
{
    const struct review *review = finder->review;
    const char *name = path_name(change->path), *gitdir, *folder;

    TRY(find_gitdir(finder, change->path, &gitdir));
    NEED(folder = path_parent(review->arena, change->path));
    if (text_has_word("HEAD commondir objects refs", ' ', name) && !change->before.mode &&
        is_reshaped(review, folder))
        return 0;
    if (strcasecmp(name, ".git") == 0 && !S_ISDIR(change->after.mode))
        return judge_gitfile(review, change);
    return gitdir ? judge_part(review, change, gitdir) : 1;
}

int review_git_judge(struct review *review)
{
    struct gitdir_finder finder = {.review = review};

    VEC_EACH (change, &review->changes) {
        int sound = change->after.mode && !change->withheld ? judge_change(&finder, change) : 1;

        if (sound < 0 && is_shortage(-sound))
            return sound;
        if (sound <= 0)
            change->withheld = REASON;
    }
    return 0;
}
