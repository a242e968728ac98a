#include "policy/locate.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#define LINKS_MAX 40

struct locator {
    struct arena *arena;
    const struct link_filter *filter;
    struct location location;
    char path[2 * PATH_MAX]; /* reached so far; empty for the root */
    size_t length;
    size_t floor; /* the length of the root's own path, with which `path` starts */
    const char *rest;
};

static void go_up(struct locator *locator)
{
    while (locator->length > locator->floor && locator->path[--locator->length] != '/')
        ;
    locator->path[locator->length] = '\0';
}

static int follow(struct locator *locator)
{
    char target[PATH_MAX];
    ssize_t length = readlink(locator->path, target, sizeof(target));
    struct link link;

    if (length <= 0)
        return fail_errno("cannot read the symlink %s", locator->path);
    if (locator->location.links.count == LINKS_MAX)
        return fail(ELOOP, "%s is in a loop of symlinks", locator->path);
    NEED(link.path = arena_strdup(locator->arena, locator->path + locator->floor));
    NEED(link.target = arena_strndup(locator->arena, target, length));
    NEED(locator->rest = arena_printf(locator->arena, "%s%s", link.target, locator->rest));
    if (*target == '/')
        locator->length = locator->floor;
    go_up(locator);
    locator->location.type = S_IFDIR;
    return VEC_PUSH(locator->arena, &locator->location.links, link);
}

static int look(const char *path, size_t length, struct stat *status)
{
    if (length < PATH_MAX)
        return lstat(path, status);
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_PATH | O_NOFOLLOW);
    return fd < 0 ? -1 : fstat(fd, status);
}

static int go_down(struct locator *locator, const char *name, size_t length)
{
    const struct link_filter *filter = locator->filter;
    struct location *location = &locator->location;
    size_t parent = locator->length;
    struct stat status;

    if (length > NAME_MAX || parent + length + 2 > sizeof(locator->path))
        return fail(ENAMETOOLONG, "the path, or a name in it, is too long");
    locator->path[parent] = '/';
    *(char *)mempcpy(locator->path + parent + 1, name, length) = '\0';
    locator->length += length + 1;
    location->type = 0;

    if (look(locator->path, locator->length, &status) == 0)
        location->type = status.st_mode & S_IFMT;
    else if (errno == EACCES && !location->blocked)
        NEED(location->blocked = arena_strndup(locator->arena, locator->path + locator->floor,
                                               parent - locator->floor));
    else if (errno != EACCES && errno != ENOENT && errno != ENOTDIR)
        return fail_errno("cannot look at %s", locator->path);

    if (S_ISLNK(location->type) && (!filter || filter->follows(filter->context, locator->path)))
        return follow(locator);
    return 0;
}

static int walk_to_end(struct locator *locator, struct location *out)
{
    struct location *location = &locator->location;

    location->type = S_IFDIR;
    for (size_t length; (length = path_next(&locator->rest));) {
        const char *name = locator->rest;

        locator->rest += length;
        if (length == 2 && text_after(name, "..")) {
            go_up(locator);
            location->type = type_at(locator->path, "");
        } else if (length > 1 || *name != '.') {
            TRY(go_down(locator, name, length));
        }
    }
    const char *reached = locator->path + locator->floor;
    NEED(location->path = *reached ? arena_strdup(locator->arena, reached) : "/");
    *out = *location;
    return 0;
}

int locate(struct arena *arena, const char *path, const struct link_filter *filter,
           struct location *out)
{
    return walk_to_end(&(struct locator){.arena = arena, .filter = filter, .rest = path}, out);
}

int locate_below(struct arena *arena, const char *root, const char *path, struct location *out)
{
    struct locator locator = {.arena = arena, .rest = path, .floor = strlen(root)};

    if (locator.floor >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path of the root is too long");
    locator.length = stpcpy(locator.path, root) - locator.path;
    return walk_to_end(&locator, out);
}

mode_t type_at(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= PATH_MAX || stat(path, &status) < 0)
        return 0;
    return status.st_mode & S_IFMT;
}
