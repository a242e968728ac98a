#include "git/present.h"

#include "base/path.h"
#include "base/text.h"
#include "base/text_stream.h"

#define LINES_BEGIN "\n# The files that the sandbox's policy denies\n"
#define LINES_END "# End of those files\n"

static int add_names(struct arena *arena, const char *work_tree, const strings *paths, strings *out)
{
    VEC_EACH (path, paths)
        if (work_tree && path_within(*path, work_tree) && strlen(*path) > strlen(work_tree))
            TRY(VEC_PUSH(arena, out, *path + strlen(work_tree) + 1));
    return 0;
}

int git_context_restrict(struct git_context *context, const strings *denied, const strings *fixed)
{
    struct arena *arena = context->arena;
    struct git_repository own, other;
    strings gitdirs = {0};

    TRY(git_describe(arena, context->gitdir, &own));
    TRY(add_names(arena, own.work_tree, denied, &context->denied));
    TRY(add_names(arena, own.work_tree, fixed, &context->fixed));
    if (denied->count)
        TRY(git_list_gitdirs(arena, context->gitdir, &gitdirs));
    VEC_EACH (gitdir, &gitdirs) {
        TRY(git_describe(arena, *gitdir, &other));
        if (text_is(other.common, context->gitdir))
            TRY(add_names(arena, other.work_tree, denied, &context->excluded));
    }
    return 0;
}

/* Ignore files and attribute files both take such a pattern. */
static void print_pattern(FILE *stream, const char *name)
{
    for (fputc('/', stream); *name; name++) {
        if (strchr("\\*?[", *name))
            fputc('\\', stream);
        fputc((unsigned char)*name <= ' ' ? '?' : *name, stream);
    }
}

static int add_lines(const struct git_context *context, struct blob host, const char *suffix,
                     struct blob *out)
{
    TEXT_STREAM(text);

    fwrite(host.data ?: "", 1, host.size, text.file);
    fputs(LINES_BEGIN, text.file);
    VEC_EACH (name, &context->excluded) {
        print_pattern(text.file, *name);
        fprintf(text.file, "%s\n", suffix);
    }
    fputs(LINES_END, text.file);
    return text_stream_keep(&text, context->arena, out);
}

int git_withdraw_lines(struct arena *arena, struct blob *text)
{
    const char *begin = text->data ? strstr(text->data, LINES_BEGIN) : NULL;
    const char *end = begin ? strstr(begin, LINES_END) : NULL;

    if (!end)
        return 0;
    end += strlen(LINES_END);
    bool joins = *end && begin > text->data && begin[-1] != '\n';
    const char *rest =
        arena_printf(arena, "%.*s%s", (int)(begin - text->data) + joins, text->data, end);
    NEED(rest);
    *text = *rest ? blob_of(rest) : (struct blob){0};
    return 0;
}

/* An index that cannot be read is left as it is, and git says what is wrong with it. */
int git_present_index(struct git_context *context, struct blob host, struct git_index *out)
{
    if (!host.data || !(context->denied.count || context->owner))
        return 0;
    int result = git_index_read(context->arena, host, context->hash_size, out);
    if (result < 0)
        return result == -EINVAL ? 0 : result;
    size_t skipped = out->split ? 0 : git_index_skip(out, &context->denied);
    const char *remark = out->split
                             ? "git may fail on a denied file, since the index is split; git "
                               "update-index --no-split-index mends that"
                             : "git passes over the tracked files that the policy denies or hides, "
                               "and refuses a checkout that would change one";
    if (skipped || (out->split && context->denied.count))
        TRY(VEC_PUSH(context->arena, &context->remarks, remark));
    /* To git, a file with another owner than the index says must be read again. */
    return skipped || context->owner;
}

static int present_index(struct git_context *context, struct blob host, struct blob *out)
{
    struct git_index index;
    int differs = git_present_index(context, host, &index);

    return differs > 0 ? git_index_write(context->arena, &index, context->owner, out) : differs;
}

/*
 * In a shared repository git sets the setgid bit on folders, which a sandbox may not. The modes are
 * given when the files reach the host.
 */
static int present_config(const struct git_context *context, struct blob host, struct blob *out)
{
    git_settings settings = {0};

    git_config_parse(context->arena, host, &settings);
    if (!git_setting_is_on(git_setting_find(&settings, "core.sharedrepository")))
        return 0;
    const char *text =
        arena_printf(context->arena, "%s\n[core]\n\tsharedRepository = false\n", host.data);
    NEED(text);
    *out = blob_of(text);
    return 0;
}

/*
 * A denied file is skipped if it is tracked, and ignored if not. Should the task make a new index,
 * the filter still gives the file's committed content in place of the empty one.
 */
int git_present(struct git_context *context, const char *name, struct blob host, struct blob *out)
{
    *out = host;
    if (text_is(name, "index"))
        return present_index(context, host, out);
    if (text_is(name, "info/exclude") && context->excluded.count)
        return add_lines(context, host, "", out);
    if (text_is(name, "info/attributes") && context->excluded.count)
        return add_lines(context, host, " filter=" GIT_DENIED_FILTER, out);
    return text_is(name, "config") ? present_config(context, host, out) : 0;
}
