#include "plan/resolve/scan.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"

#define PATH_SIZE ((size_t)(BLY_DEPTH_MAX + 2) * (NAME_MAX + 1))

struct scanner {
    scan_visitor *visit;
    void *context;
    char *path;
    struct listings *listings; /* null below the first folder */
};

static int scan_folder(struct scanner *scanner, int fd, size_t length,
                       const struct path_walk *walk);

static int descend(struct scanner *scanner, int parent, const char *name, size_t length,
                   const struct path_walk *walk)
{
    /* Opening "." inside it also proves that the folder can be searched. */
    SCOPED_FD handle = open_exact(parent, name, O_PATH | O_DIRECTORY);
    int fd = handle < 0 ? -1 : openat(handle, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    fd_close(&handle);
    if (fd >= 0)
        return scan_folder(scanner, fd, length, walk);
    if (errno == ENOENT || errno == ENOTDIR)
        return 0;
    if (errno != EACCES)
        return fail_errno("cannot list %s", scanner->path);
    return scanner->visit(scanner->context, &(struct scan_hit){scanner->path, S_IFDIR, walk, true});
}

static int scan_entry(struct scanner *scanner, DIR *dir, const struct dirent *entry, size_t length,
                      const struct path_walk *above)
{
    size_t name_length = strnlen(entry->d_name, NAME_MAX);
    struct path_walk walk = *above;

    walk_name(&walk, entry->d_name, name_length);
    bool matched = walk.match.broken || memcmp(walk.match.found.rule, above->match.found.rule,
                                               sizeof(walk.match.found.rule)) != 0;
    if (!matched && walk.match.state == BLY_STATE_DEAD)
        return 0;
    mode_t type = dir_entry_type(dir, entry);
    if (!matched && !S_ISDIR(type))
        return 0;

    scanner->path[length] = '/';
    *(char *)mempcpy(scanner->path + length + 1, entry->d_name, name_length) = '\0';
    int next = SCAN_DESCEND;
    if (matched)
        next = scanner->visit(scanner->context, &(struct scan_hit){scanner->path, type, &walk, 0});
    if (next != SCAN_DESCEND || !S_ISDIR(type) || walk.match.broken ||
        walk.match.state == BLY_STATE_DEAD)
        return next;
    return descend(scanner, dirfd(dir), entry->d_name, length + 1 + name_length, &walk);
}

static int list_once(struct listings *listings, DIR *dir, const char *folder, struct listing *out)
{
    VEC_EACH (known, &listings->known) {
        if (text_is(known->folder, folder)) {
            *out = *known;
            return 0;
        }
    }
    NEED(out->folder = arena_strdup(listings->arena, folder));
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        void *copy = arena_alloc(listings->arena, 1, entry->d_reclen);

        NEED(copy);
        TRY(VEC_PUSH(listings->arena, &out->entries, memcpy(copy, entry, entry->d_reclen)));
    }
    if (errno)
        return fail_errno("cannot list %s", folder);
    return VEC_PUSH(listings->arena, &listings->known, *out);
}

/* Takes over `fd`. */
static int scan_folder(struct scanner *scanner, int fd, size_t length, const struct path_walk *walk)
{
    SCOPED_DIR *dir = fdopendir(fd);

    if (!dir) {
        fd_close(&fd);
        return fail_errno("cannot list %s", scanner->path);
    }
    if (scanner->listings) {
        struct listing listing = {0};

        TRY(list_once(TAKE(scanner->listings), dir, scanner->path, &listing));
        VEC_EACH (entry, &listing.entries)
            TRY(scan_entry(scanner, dir, *entry, length, walk));
        return 0;
    }
    for (const struct dirent *entry; (entry = dir_next(dir));)
        TRY(scan_entry(scanner, dir, entry, length, walk));
    scanner->path[length] = '\0';
    return errno ? fail_errno("cannot list %s", scanner->path) : 0;
}

int scan(const struct bly_table *table, const char *root, const char *folder,
         struct listings *listings, scan_visitor *visit, void *context)
{
    struct path_walk walk = walk_path(table, folder);

    if (walk.match.state == BLY_STATE_DEAD || walk.match.broken)
        return 0;
    SCOPED_FREE char *path = malloc(PATH_SIZE);
    SCOPED_FD top = *root ? open(root, O_PATH | O_CLOEXEC) : -1;
    NEED(path);
    if (*root && top < 0)
        return fail_errno("cannot open the image");
    size_t length = stpcpy(path, folder) - path;
    TRY(descend(&(struct scanner){visit, context, path, listings}, *root ? top : AT_FDCWD,
                !*root      ? folder
                : folder[1] ? folder + 1
                            : ".",
                length == 1 ? 0 : length, &walk));
    return 0;
}
