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
    const char *rest;
};

static void go_up(struct locator *locator)
{
    while (locator->length > 0 && locator->path[--locator->length] != '/')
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
    NEED(link.path = arena_strdup(locator->arena, locator->path));
    NEED(link.target = arena_strndup(locator->arena, target, length));
    NEED(locator->rest = arena_printf(locator->arena, "%s%s", link.target, locator->rest));
    if (*target == '/')
        locator->length = 0;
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
        NEED(location->blocked = arena_strndup(locator->arena, locator->path, parent));
    else if (errno != EACCES && errno != ENOENT && errno != ENOTDIR)
        return fail_errno("cannot look at %s", locator->path);

    if (S_ISLNK(location->type) && (!filter || filter->follows(filter->context, locator->path)))
        return follow(locator);
    return 0;
}

int locate(struct arena *arena, const char *path, const struct link_filter *filter,
           struct location *out)
{
    struct locator locator = {.arena = arena, .filter = filter, .rest = path};

    locator.location.type = S_IFDIR;
    for (size_t length; (length = path_next(&locator.rest));) {
        const char *name = locator.rest;

        locator.rest += length;
        if (length == 2 && text_after(name, "..")) {
            go_up(&locator);
            locator.location.type = type_at(locator.path, "");
        } else if (length > 1 || *name != '.') {
            TRY(go_down(&locator, name, length));
        }
    }
    NEED(locator.location.path = locator.length ? arena_strdup(arena, locator.path) : "/");
    *out = locator.location;
    return 0;
}

mode_t type_at(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= PATH_MAX || stat(path, &status) < 0)
        return 0;
    return status.st_mode & S_IFMT;
}
