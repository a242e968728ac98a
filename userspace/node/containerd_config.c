#include "node/containerd_config.h"

#include "base/text.h"

#define ADDED " # added by bailey"
#define HIDDEN "# hidden by bailey: "
#define KEY "base_runtime_spec"
#define RUNTIMES ".containerd.runtimes."
#define VERSION_FIRST 2
#define VERSION_LAST 4

/* Of version 2, and of the later ones. Files in use mix them. */
static const char *const plugins[] = {"io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"};

struct toml_scanner {
    struct arena *arena;
    const char *rest;
    const char *line, *bare; /* the second has no spaces, quotes or comment */
    bool is_header, in_table;
    struct containerd_runtime table; /* what the latest header names; each part may be null */
};

static const char *squeeze(struct arena *arena, const char *line)
{
    char *bare = arena_alloc(arena, strlen(line) + 1, 1), *at = bare;

    line += byte_order_mark_size(blob_of(line));
    for (char quote = 0; bare && *line && (quote || *line != '#'); line++) {
        if (quote ? *line == quote : *line == '"' || *line == '\'')
            quote = (char)(quote ? 0 : *line);
        else if (quote || !strchr(" \t\r\n", *line))
            *at++ = *line;
    }
    return bare;
}

static int scan_header(struct toml_scanner *scanner)
{
    scanner->in_table = true;
    scanner->table = (struct containerd_runtime){.base_spec = ""};
    ARRAY_EACH (plugin, plugins) {
        const char *rest = text_after(text_after(scanner->bare, "[plugins.") ?: "", *plugin);
        const char *name = text_after(rest ?: "", RUNTIMES);
        size_t length = name ? strspn(name, LETTERS_AND_DIGITS "-_") : 0;

        if (rest)
            scanner->table.plugin = *plugin;
        if (length == 0 || !strchr(".]", name[length]))
            continue;
        NEED(scanner->table.name = arena_strndup(scanner->arena, name, length));
        scanner->table.has_table = name[length] == ']';
    }
    return 1;
}

/* Returns 1 for a line, and 0 at the end. */
static int scan(struct toml_scanner *scanner)
{
    size_t length = strcspn(scanner->rest, "\n");

    if (!*scanner->rest)
        return 0;
    NEED(scanner->line = arena_strndup(scanner->arena, scanner->rest, length));
    NEED(scanner->bare = squeeze(scanner->arena, scanner->line));
    scanner->rest += length + !!scanner->rest[length];
    scanner->is_header = *scanner->bare == '[' && text_ends_with(scanner->bare, "]");
    return scanner->is_header ? scan_header(scanner) : 1;
}

/* The base spec that this line gives a runtime, or null. */
static const char *base_spec_of(const struct toml_scanner *scanner)
{
    return scanner->table.has_table ? text_after(scanner->bare, KEY "=") : NULL;
}

static struct containerd_runtime *find(const struct containerd_config *config, const char *name)
{
    VEC_EACH (runtime, &config->runtimes)
        if (text_is(runtime->name, name))
            return runtime;
    return NULL;
}

/* The list may go on over several lines. */
static int read_imports(struct toml_scanner *scanner, const char *items, strings *out)
{
    for (int more = 1; more > 0; items = scanner->bare) {
        for (size_t length; *items && *items != ']'; items += length + (items[length] == ',')) {
            const char *path = arena_strndup(scanner->arena, items, length = strcspn(items, ",]"));

            NEED(path);
            TRY(*path ? VEC_PUSH(scanner->arena, out, path) : 0);
        }
        TRY(more = *items == ']' ? 0 : scan(scanner));
    }
    return 0;
}

static int read_line(struct toml_scanner *scanner, bool replaces, struct containerd_config *config)
{
    const char *top = scanner->in_table ? "" : scanner->bare;

    if (text_after(top, "version=") && !config->version)
        config->version = (int)strtol(text_after(top, "version="), NULL, 10);
    if (text_after(top, "imports=["))
        return read_imports(scanner, text_after(top, "imports=["), &config->imports);
    if (scanner->table.plugin && !config->has_plugin && replaces)
        config->runtimes.count = 0;
    config->has_plugin |= !!scanner->table.plugin;
    if (!scanner->table.name)
        return 0;
    struct containerd_runtime *runtime = find(config, scanner->table.name);
    if (!runtime)
        return VEC_PUSH(scanner->arena, &config->runtimes, scanner->table);
    runtime->has_table |= scanner->table.has_table;
    runtime->base_spec = base_spec_of(scanner) ?: runtime->base_spec;
    return 0;
}

int containerd_config_read(struct arena *arena, const char *text, bool replaces,
                           struct containerd_config *config)
{
    struct toml_scanner scanner = {.arena = arena, .rest = text};
    int more;

    config->imports = (strings){0};
    config->has_plugin = false;
    while ((more = scan(&scanner)) > 0)
        TRY(read_line(&scanner, replaces, config));
    return more;
}

int containerd_config_complete(struct arena *arena, struct containerd_config *config)
{
    if (config->version < VERSION_FIRST || config->version > VERSION_LAST)
        return fail(ENOTSUP, "it must start with version = 2, 3 or 4");
    if (find(config, "runc"))
        return 0;
    const char *plugin = config->runtimes.count ? config->runtimes.at[0].plugin
                                                : plugins[config->version > VERSION_FIRST];
    return VEC_PUSH(arena, &config->runtimes,
                    (struct containerd_runtime){plugin, "runc", "", false});
}

static void write_key(FILE *out, const char *folder, size_t position)
{
    fprintf(out, KEY " = \"%s" BASE_SPEC_NAME "%zu.json\"" ADDED "\n", folder, position);
}

static int edit(struct toml_scanner *scanner, const struct containerd_config *config,
                const char *folder, FILE *out)
{
    strings done = {0};
    int more;

    if (!*scanner->rest)
        fprintf(out, "version = %d" ADDED "\n", config->version);
    while ((more = scan(scanner)) > 0) {
        const struct containerd_runtime *runtime = scanner->is_header && scanner->table.has_table
                                                       ? find(config, scanner->table.name)
                                                       : NULL;

        fprintf(out, "%s%s\n", base_spec_of(scanner) ? HIDDEN : "", scanner->line);
        if (!runtime)
            continue;
        write_key(out, folder, runtime - config->runtimes.at);
        TRY(VEC_PUSH(scanner->arena, &done, runtime->name));
    }
    VEC_EACH (runtime, &config->runtimes) {
        if (strings_have(&done, runtime->name))
            continue;
        fprintf(out, "[plugins.\"%s\"" RUNTIMES "%s]" ADDED "\n", runtime->plugin, runtime->name);
        if (!runtime->has_table && text_is(runtime->name, "runc"))
            fputs("runtime_type = \"io.containerd.runc.v2\"" ADDED "\n", out);
        write_key(out, folder, runtime - config->runtimes.at);
    }
    return more;
}

int containerd_config_add(struct arena *arena, const char *text,
                          const struct containerd_config *config, const char *folder,
                          const char **out)
{
    SCOPED_FREE char *edited = NULL;
    size_t size;

    if (strpbrk(folder, "\"\\\n"))
        return fail(ENOTSUP, "the name of its folder has a quote, a backslash or a line break");
    FILE *stream = open_memstream(&edited, &size);
    NEED(stream);
    int result = edit(&(struct toml_scanner){.arena = arena, .rest = text}, config, folder, stream);
    NEED(fclose(stream) == 0);
    TRY(result);
    NEED(*out = arena_strdup(arena, edited));
    return 0;
}

/* A tool that rewrites the file drops comments, and may copy our key to a runtime of its own. */
static bool is_ours(const char *line, size_t length)
{
    return memmem(line, length, ADDED, strlen(ADDED)) ||
           (memmem(line, length, BASE_SPEC_NAME, strlen(BASE_SPEC_NAME)) &&
            text_after(line + strspn(line, " \t"), KEY));
}

const char *containerd_config_restore(struct arena *arena, const char *text)
{
    char *restored = arena_alloc(arena, strlen(text) + 1, 1), *at = restored;

    for (const char *end; restored && *text; text = end + !!*end) {
        const char *kept = text_after(text, HIDDEN) ?: text;

        end = strchrnul(text, '\n');
        if (!is_ours(text, end - text))
            at = mempcpy(at, kept, end + !!*end - kept);
    }
    return restored;
}
