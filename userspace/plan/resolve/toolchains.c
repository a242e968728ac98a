/*
 * Finds what a program needs from the program itself: where its symlinks lead, its interpreter, its
 * loader and libraries, and the base of its virtual environment.
 */
#include <limits.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/elf.h"
#include "plan/resolve/resolver.h"

#define DEPTH_MAX 8
#define FILES_MAX 1024
#define SEARCHED_MAX 32 /* folders in one search for a library */

struct chase {
    struct resolver *resolver;
    uint16_t rule;
    /* The caller's own PATH led here. Otherwise a sandbox may have planted a step. */
    bool trusted;
    unsigned depth;
    strings searched; /* the run paths of the files that led here */
};

static int chase_file(struct chase chase, const char *path, bool is_library, struct location *out);

static int take_step(struct chase *chase, const char *path, bool last)
{
    if (resolver_may_be_planted(chase->resolver, path))
        chase->trusted = false;
    else if (!is_system_path(path))
        return resolve_layout(chase->resolver, path, chase->rule, chase->trusted, last);
    return 0;
}

/* A path in a file may be anything, so one that cannot be followed is passed over. */
static int chase_need(struct chase chase, const char *user, const char *path, bool is_library)
{
    struct resolver *resolver = chase.resolver;
    struct location need;

    if (*path != '/' || !S_ISREG(type_at("", path)) || chase.depth++ == DEPTH_MAX)
        return 0;
    TRY(chase_file(chase, path, is_library, &need));
    if (resolved_shows(&resolver->out, need.path))
        return 0;
    return resolver_hint(
        resolver,
        (struct hint){.text = arena_printf(
                          resolver->arena,
                          "%s needs %s, which is not granted; if you trust that, add --exec %s",
                          path_name(user), need.path, rule_word(resolver->arena, path) ?: "")});
}

/* What a script's first line runs, and whether env is to look it up. Empty for other files. */
static const char *read_interpreter(const char *path, char line[PATH_MAX], bool *by_name)
{
    char *cursor = line + 2, *word;

    *by_name = false;
    if (file_read(AT_FDCWD, path, line, 256) < 0 || !text_after(line, "#!"))
        return "";
    line[strcspn(line, "\r\n")] = '\0';
    while ((word = strsep(&cursor, " \t"))) {
        if (!*word || (*by_name && (*word == '-' || strchr(word, '='))))
            continue;
        if (*by_name || !text_is(path_name(word), "env"))
            return word;
        *by_name = true;
    }
    return "";
}

static int chase_interpreter(struct chase chase, const char *script)
{
    char line[PATH_MAX];
    bool by_name;
    const char *next = read_interpreter(script, line, &by_name);

    if (by_name && *next && !strchr(next, '/'))
        TRY(resolver_find_on_path(chase.resolver, next, &next));
    return next ? chase_need(chase, script, next, false) : 0;
}

static int add_searched(struct arena *arena, const char *search, const char *origin, strings *out)
{
    char *cursor = search ? arena_strdup(arena, search) : NULL;

    NEED(cursor || !search);
    for (const char *folder; out->count < SEARCHED_MAX && (folder = strsep(&cursor, ":"));) {
        const char *rest = text_after(folder, "$ORIGIN") ?: text_after(folder, "${ORIGIN}");

        NEED(folder = rest ? arena_printf(arena, "%s%s", origin, rest) : folder);
        if (*folder == '/' && !strings_have(out, folder))
            TRY(VEC_PUSH(arena, out, folder));
    }
    return 0;
}

/* Returns 1 if one of the folders has it. The system's own are not searched, as they are granted.
 */
static int chase_library(struct chase chase, const char *user, const strings *folders,
                         const char *name)
{
    VEC_EACH (folder, folders) {
        if (!S_ISREG(type_at(*folder, name)))
            continue;
        const char *path = path_join(chase.resolver->arena, *folder, name);
        NEED(path);
        return chase_need(chase, user, path, true) ?: 1;
    }
    return 0;
}

static int chase_libraries(struct chase chase, const char *path, const struct elf_needs *needs)
{
    struct resolver *resolver = chase.resolver;
    const char *origin = path_parent(resolver->arena, path), *variable = getenv("LD_LIBRARY_PATH");
    strings own = {0}, callers = {0};
    int found;

    NEED(origin);
    TRY(add_searched(resolver->arena, needs->search, origin, &own));
    VEC_EACH (folder, &chase.searched)
        TRY(add_searched(resolver->arena, *folder, origin, &own));
    TRY(add_searched(resolver->arena, variable, origin, &callers));
    chase.searched = own;
    if (needs->loader)
        TRY(chase_need(chase, path, needs->loader, true));
    VEC_EACH (name, &needs->libraries) {
        TRY(found = chase_library(chase, path, &callers, *name));
        if (found)
            TRY(resolver_set(resolver, &resolver->variables, "LD_LIBRARY_PATH", variable));
        else
            TRY(**name == '/' ? chase_need(chase, path, *name, true)
                              : chase_library(chase, path, &own, *name));
    }
    return 0;
}

static int chase_base(struct chase chase, const char *folder)
{
    struct arena *arena = chase.resolver->arena;
    const char *settings = path_join(arena, folder, "pyvenv.cfg"), *home;
    char text[2 * PATH_MAX], *cursor = text;

    NEED(settings);
    if (file_read(AT_FDCWD, settings, text, sizeof(text)) < 0)
        return 0;
    for (const char *line; (line = strsep(&cursor, "\r\n"));) {
        if (!(home = text_after(line, "home")) || home[strspn(home, " ")] != '=')
            continue;
        NEED(home = path_join(arena, home + strspn(home, " ="), "python3"));
        return chase_need(chase, folder, home, false);
    }
    return 0;
}

static int read_needs(struct arena *arena, const char *path, struct elf_needs *out)
{
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);

    return fd < 0 ? 0 : elf_read_needs(arena, fd, out);
}

/* The distribution's own programs need only its own files. */
static bool is_packaged(const char *path)
{
    return is_system_path(path) && !path_within(path, "/usr/local");
}

static int chase_file(struct chase chase, const char *path, bool is_library, struct location *out)
{
    struct resolver *resolver = chase.resolver;
    struct elf_needs needs = {0};
    int is_elf = 0;

    TRY(locate(resolver->arena, path, NULL, out));
    if (S_ISREG(out->type) && !is_packaged(out->path))
        TRY(is_elf = read_needs(resolver->arena, out->path, &needs));
    if (is_library ? !is_elf && !is_packaged(out->path) : !is_program(out->path))
        return 0;
    VEC_EACH (link, &out->links)
        TRY(take_step(&chase, link->path, false));
    TRY(take_step(&chase, out->path, true));
    if (!resolved_shows(&resolver->out, out->path))
        return 0;
    TRY(resolver_add_links(resolver, out, chase.rule));
    if (resolver->followed.count == FILES_MAX || strings_have(&resolver->followed, out->path))
        return 0;
    if (chase.trusted || is_library)
        TRY(VEC_PUSH(resolver->arena, &resolver->followed, out->path));
    if (!is_elf)
        return is_library ? 0 : chase_interpreter(chase, out->path);
    TRY(chase_libraries(chase, out->path, &needs));
    if (!text_after(path_name(out->path), "python"))
        return 0;
    /* This one is a copy of its base, and not a symlink to it. */
    const char *folder = path_parent(resolver->arena, out->path);
    NEED(folder && (folder = path_parent(resolver->arena, folder)));
    return chase_base(chase, folder);
}

int resolve_toolchain(struct resolver *resolver, const char *path, uint16_t rule, bool trusted,
                      struct location *out)
{
    return chase_file((struct chase){.resolver = resolver, .rule = rule, .trusted = trusted}, path,
                      false, out);
}
