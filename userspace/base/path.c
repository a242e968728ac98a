#include "base/path.h"

#include "base/text.h"

bool path_within(const char *path, const char *folder)
{
    const char *rest = text_after(path, folder);

    return rest && (*rest == '\0' || *rest == '/' || text_is(folder, "/"));
}

static int rank(char byte)
{
    if (byte == '\0')
        return 0;
    return byte == '/' ? 1 : (unsigned char)byte + 1;
}

int path_compare(const char *left, const char *right)
{
    while (*left && *left == *right)
        left++, right++;
    return rank(*left) - rank(*right);
}

char *path_join(struct arena *arena, const char *folder, const char *name)
{
    if (*name == '/')
        return arena_strdup(arena, name);
    char *path = arena_alloc(arena, strlen(folder) + strlen(name) + 2, 1);
    if (!path)
        return NULL;
    char *end = stpcpy(path, folder);
    if (!text_ends_with(folder, "/"))
        *end++ = '/';
    stpcpy(end, name);
    return path;
}

char *path_parent(struct arena *arena, const char *path)
{
    size_t length = path_name(path) - path;

    return arena_strndup(arena, path, length > 1 ? length - 1 : length);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

size_t path_next(const char **cursor)
{
    while (**cursor == '/')
        (*cursor)++;
    return strchrnul(*cursor, '/') - *cursor;
}

bool path_within_any(const char *path, const strings *folders)
{
    VEC_EACH (folder, folders)
        if (path_within(path, *folder))
            return true;
    return false;
}
