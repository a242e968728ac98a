#include "base/locate.h"

#include <limits.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"

#define LINKS_MAX 40
#define PATH_SIZE ((size_t)2 * PATH_MAX)

struct locator {
    struct arena *arena;
    const struct link_filter *filter;
    const struct folder_memo *memo;
    struct location location;
    char *path; /* reached so far; empty for the root */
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

int folder_memo_init(struct arena *arena, size_t paths, struct folder_memo *out)
{
    size_t size = 64;

    while (size < paths)
        size *= 2;
    *out = (struct folder_memo){arena_alloc(arena, size, sizeof(*out->seen)), size - 1};
    NEED(out->seen);
    return 0;
}

/* Where the path so far would be remembered. A newer folder takes the place of an older. */
static struct blob *memo_slot(const struct locator *locator)
{
    uint64_t hash = 0;

    for (size_t at = 0; at < locator->length; at += sizeof(hash)) {
        uint64_t word = 0;

        memcpy(&word, locator->path + at, MIN(sizeof(word), locator->length - at));
        hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15ULL;
    }
    return &locator->memo->seen[hash >> 40 & locator->memo->mask];
}

/* Like lstat(), for the type of the path so far. */
static int look_with_memo(struct locator *locator, mode_t *type)
{
    struct blob *slot = locator->memo ? memo_slot(locator) : NULL;
    struct stat status = {.st_mode = S_IFDIR};

    if (!slot || slot->size != locator->length ||
        memcmp(slot->data, locator->path, slot->size) != 0) {
        if (look(locator->path, locator->length, &status) < 0)
            return -1;
        const char *copy = slot && S_ISDIR(status.st_mode)
                               ? arena_strndup(locator->arena, locator->path, locator->length)
                               : NULL;
        if (copy)
            *slot = (struct blob){copy, locator->length};
    }
    *type = status.st_mode & S_IFMT;
    return 0;
}

static int go_down(struct locator *locator, const char *name, size_t length)
{
    const struct link_filter *filter = locator->filter;
    struct location *location = &locator->location;
    size_t parent = locator->length;

    if (length > NAME_MAX || parent + length + 2 > PATH_SIZE)
        return fail(ENAMETOOLONG, "the path, or a name in it, is too long");
    locator->path[parent] = '/';
    *(char *)mempcpy(locator->path + parent + 1, name, length) = '\0';
    locator->length += length + 1;
    location->type = 0;

    int error = look_with_memo(locator, &location->type) < 0 ? errno : 0;
    if (error == EACCES && !location->blocked)
        NEED(location->blocked = arena_strndup(locator->arena, locator->path + locator->floor,
                                               parent - locator->floor));
    else if (error && error != EACCES && error != ENOENT && error != ENOTDIR)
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

static int locate_from(const char *root, struct locator locator, struct location *out)
{
    char path[PATH_SIZE];

    if (strlen(root) >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path of the root is too long");
    locator.path = path;
    locator.length = locator.floor = stpcpy(path, root) - path;
    return walk_to_end(&locator, out);
}

int locate(struct arena *arena, const char *path, const struct link_filter *filter,
           struct location *out)
{
    return locate_from("", (struct locator){.arena = arena, .filter = filter, .rest = path}, out);
}

int locate_with_memo(struct arena *arena, const char *path, const struct folder_memo *memo,
                     struct location *out)
{
    return locate_from("", (struct locator){.arena = arena, .memo = memo, .rest = path}, out);
}

int locate_below(struct arena *arena, const char *root, const char *path, struct location *out)
{
    return locate_from(root, (struct locator){.arena = arena, .rest = path}, out);
}

mode_t type_at(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= PATH_MAX ||
        looked_at(path, stat(path, &status)) < 0)
        return 0;
    return status.st_mode & S_IFMT;
}
