#include "node/containerd_config.h"

#include "base/text.h"

#define ADDED " # added by bailey"
#define HIDDEN "# hidden by bailey: "
#define KEY "base_runtime_spec"
#define RUNTIMES ".containerd.runtimes."

struct editor {
    struct arena *arena;
    FILE *out;
    strings *earlier;
    const char *plugin; /* the name of the CRI plugin's table, which depends on the version */
    bool in_table, in_runtime, has_runc;
};

/* A line without its spaces, quotes and comment. */
static const char *squeeze(struct arena *arena, const char *line)
{
    char *bare = arena_alloc(arena, strlen(line) + 1, 1), *at = bare;

    for (char quote = 0; bare && *line && (quote || *line != '#'); line++) {
        if (quote ? *line == quote : *line == '"' || *line == '\'')
            quote = (char)(quote ? 0 : *line);
        else if (quote || !strchr(" \t\r\n", *line))
            *at++ = *line;
    }
    return bare;
}

static int add_key(struct editor *editor)
{
    fprintf(editor->out, KEY " = \"" BASE_SPEC_PREFIX "%zu.json\"" ADDED "\n",
            editor->earlier->count);
    return VEC_PUSH(editor->arena, editor->earlier, "");
}

static int edit_header(struct editor *editor, const char *bare)
{
    const char *rest = text_after(text_after(bare, "[plugins.") ?: "", editor->plugin ?: "]");
    const char *name = text_after(rest ?: "", RUNTIMES);

    editor->in_table = true;
    editor->in_runtime = name && name[strcspn(name, ".]")] == ']';
    editor->has_runc |= name && text_is(name, "runc]");
    return editor->in_runtime ? add_key(editor) : 0;
}

static int edit_line(struct editor *editor, const char *line)
{
    const char *bare = squeeze(editor->arena, line);

    NEED(bare);
    const char *earlier = editor->in_runtime ? text_after(bare, KEY "=") : NULL;
    fprintf(editor->out, "%s%s\n", earlier ? HIDDEN : "", line);
    if (earlier)
        editor->earlier->at[editor->earlier->count - 1] = earlier;
    if (!editor->in_table && text_has_word("version=2 version=3", ' ', bare))
        editor->plugin = text_is(bare, "version=2") ? "io.containerd.grpc.v1.cri"
                                                    : "io.containerd.cri.v1.runtime";
    return *bare == '[' && text_ends_with(bare, "]") ? edit_header(editor, bare) : 0;
}

static int edit(struct editor *editor, const char *text)
{
    for (size_t length; *text; text += length + !!text[length]) {
        const char *line = arena_strndup(editor->arena, text, length = strcspn(text, "\n"));

        NEED(line);
        TRY(edit_line(editor, line));
    }
    if (!editor->plugin)
        return fail(ENOTSUP, "it must start with version = 2, or 3");
    if (editor->has_runc)
        return 0;
    fprintf(editor->out,
            "[plugins.\"%s\"" RUNTIMES "runc]" ADDED
            "\nruntime_type = \"io.containerd.runc.v2\"" ADDED "\n",
            editor->plugin);
    return add_key(editor);
}

int containerd_config_add(struct arena *arena, const char *text, const char **out, strings *earlier)
{
    SCOPED_FREE char *edited = NULL;
    size_t size;
    struct editor editor = {arena, open_memstream(&edited, &size), earlier, NULL, false, false,
                            false};

    NEED(editor.out);
    int result = edit(&editor, text);
    NEED(fclose(editor.out) == 0);
    TRY(result);
    NEED(*out = arena_strdup(arena, edited));
    return 0;
}

const char *containerd_config_restore(struct arena *arena, const char *text)
{
    char *restored = arena_alloc(arena, strlen(text) + 1, 1), *at = restored;

    for (const char *end; restored && *text; text = end + !!*end) {
        const char *kept = text_after(text, HIDDEN) ?: text;

        end = strchrnul(text, '\n');
        if (!memmem(text, end - text, ADDED, strlen(ADDED)))
            at = mempcpy(at, kept, end + !!*end - kept);
    }
    return restored;
}
