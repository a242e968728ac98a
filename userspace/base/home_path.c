#include "base/home_path.h"

#include <limits.h>

#include "base/text.h"

static bool is_plain(const char *path)
{
    return (*path == '/' || text_after(path, "~/")) && strlen(path) < PATH_MAX / 2 &&
           !strpbrk(path, "*$\n") && !strstr(path, "//") && !strstr(path, "/./") &&
           !strstr(path, "/../") && !text_ends_with(path, "/.") && !text_ends_with(path, "/..") &&
           !text_ends_with(path, "/");
}

int home_path_parse(struct arena *arena, const char *text, struct home_path *out)
{
    const char *name = text_after(text, "${"), *end = strchr(text, '}');
    size_t length = name ? strspn(name, LETTERS_AND_DIGITS "_") : 0;

    *out = (struct home_path){.usual = text};
    if (length && text_after(name + length, ":-~") && end && strchr("/", end[1])) {
        const char *folder = name + length + 2;

        out->rest = end + 1;
        NEED(out->variable = arena_strndup(arena, name, length));
        NEED(out->usual = arena_printf(arena, "%.*s%s", (int)(end - folder), folder, out->rest));
    }
    if (!is_plain(out->usual))
        return fail(EINVAL,
                    "'%s': give one path that starts with /, ~/ or ${NAME:-~/FOLDER}/, and has no "
                    "wildcard, '..' or slash at its end",
                    text);
    return 0;
}

const char *home_path_on_host(struct arena *arena, const struct home_path *path, const char *home)
{
    const char *moved = path->variable ? getenv(path->variable) : NULL;

    if (moved && *moved == '/')
        return arena_printf(arena, "%s%s", moved, path->rest);
    return *path->usual == '~' ? arena_printf(arena, "%s%s", home, path->usual + 1) : path->usual;
}

const char *home_path_below(const struct home_path *path)
{
    return text_after(path->usual, "~/");
}
