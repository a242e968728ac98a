#include "image/delta.h"

#include <limits.h>
#include <linux/magic.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/name_index.h"
#include "base/shared_tree.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "image/layer_files.h"
#include "image/layer_store.h"

#define DEPTH_MAX 256
#define INVENTORY_BYTES_MAX (2UL << 30)
#define SYNCED_ONE_BY_ONE 64
#define LINKS LAYER_WORK "/links"

/* In an inventory each is followed by its name, and a folder by its entries, sorted by name. */
struct stamp {
    uint64_t inode, changed, modified, size;
    uint32_t mode, checksum;
    uint16_t depth, name_size;
    uint16_t opaque, foreign;
};

/* A folder on the way down. Its twin in the draft is made once something has to go there. */
struct level {
    struct level *up;
    const char *name;
    int source, target;
    bool opaque;
};

struct walker {
    const struct delta *delta;
    struct blob before; /* what is left of it */
    FILE *after;
    int tree, links; /* of the draft */
    dev_t device;
    bool is_upper, in_memory, folds, changed;
};

json_t *tree_size_to_json(struct tree_size size)
{
    return json_pack("{sI sI}", "bytes", (json_int_t)size.bytes, "entries",
                     (json_int_t)size.entries);
}

struct tree_size tree_size_of(const json_t *json)
{
    return (struct tree_size){json_count(json, "bytes"), json_count(json, "entries")};
}

struct settling {
    struct arena arena;
    struct name_index linked; /* the inodes that have several names */
    struct tree_size size;
    bool syncs;
};

static int count_entry(struct settling *settling, const struct stat *status)
{
    size_t known = settling->linked.count;

    if (S_ISREG(status->st_mode) && status->st_nlink > 1) {
        const char *inode = arena_printf(&settling->arena, "%jx", (uintmax_t)status->st_ino);

        NEED(inode);
        TRY(name_index_add(&settling->arena, &settling->linked, blob_of(inode)));
    }
    settling->size.entries++;
    if (!S_ISREG(status->st_mode) || status->st_nlink == 1 || settling->linked.count > known)
        settling->size.bytes += (uint64_t)status->st_blocks * 512;
    return 0;
}

static int settle(struct settling *settling, int folder, const char *name)
{
    bool syncs = settling->syncs;
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno("cannot look at %s", name);
    TRY(count_entry(settling, &status));
    SCOPED_DIR *dir = S_ISDIR(status.st_mode) ? dir_open(folder, name) : NULL;
    SCOPED_FD file = syncs && S_ISREG(status.st_mode) ? open_exact(folder, name, O_RDONLY) : -1;
    if (S_ISDIR(status.st_mode) && !dir)
        return fail_errno("cannot list %s", name);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        TRY(settle(settling, dirfd(dir), entry->d_name));
    if (syncs && (dir || S_ISREG(status.st_mode)) && fsync(dir ? dirfd(dir) : file) < 0)
        return fail_errno("cannot write %s", name);
    return 0;
}

/* Flushing the filesystem is quicker for many files, but also waits for what others have written.
 */
int tree_settle(int tree, struct tree_size *out)
{
    struct settling settling = {0};
    int result = settle(&settling, tree, ".");

    *out = settling.size;
    if (result == 0 && (settling.syncs = out->entries <= SYNCED_ONE_BY_ONE))
        result = settle(&settling, tree, ".");
    arena_free(&settling.arena);
    if (result < 0 || settling.syncs)
        return result;
    return syncfs(tree) < 0 ? fail_errno("cannot write the layer") : 0;
}

/* Returns the name of the inventory's next entry if it is at least that deep, and else null. */
static const char *peek(const struct walker *walker, unsigned depth, struct stamp *out)
{
    if (walker->before.size < sizeof(*out))
        return NULL;
    memcpy(out, walker->before.data, sizeof(*out));
    return out->depth >= depth ? walker->before.data + sizeof(*out) : NULL;
}

static void advance(struct walker *walker, const struct stamp *stamp)
{
    walker->before.data += sizeof(*stamp) + stamp->name_size;
    walker->before.size -= sizeof(*stamp) + stamp->name_size;
}

static void skip_below(struct walker *walker, unsigned depth)
{
    for (struct stamp old; peek(walker, depth + 1, &old);)
        advance(walker, &old);
}

/* What it replaces in a fold hid the layers below, so it must hide them too. */
static int make_level(struct walker *walker, struct level *level)
{
    struct stat present;

    if (level->target >= 0)
        return 0;
    walker->changed = true;
    if (!level->up) {
        TRY(shared_tree_make(walker->tree, level->name + 1, S_IFDIR, NULL));
        level->target = open_exact(walker->tree, level->name + 1, O_RDONLY | O_DIRECTORY);
    } else {
        TRY(make_level(walker, level->up));
        int parent = level->up->target;
        if (fstatat(parent, level->name, &present, AT_SYMLINK_NOFOLLOW) == 0 &&
            (level->opaque |= !S_ISDIR(present.st_mode)))
            TRY(leftover_remove_tree(parent, level->name));
        if (mkdirat(parent, level->name, 0700) < 0 && errno != EEXIST)
            return fail_errno("cannot make it");
        level->target = open_exact(parent, level->name, O_RDONLY | O_DIRECTORY);
    }
    TRY(level->target);
    return level->opaque ? folder_mark(level->target, OPAQUE_ATTRIBUTE, "y") : 0;
}

static int write_entry(struct walker *walker, struct level *level, const char *name,
                       const struct stat *status)
{
    TRY(make_level(walker, level));
    walker->changed = true;
    if (S_ISCHR(status->st_mode) || S_ISSOCK(status->st_mode))
        TRY(folder_mark(level->target, ORIGIN_ATTRIBUTE, ""));
    if (!walker->folds)
        return entry_copy(level->source, name, status, level->target, walker->links);
    TRY(leftover_remove_tree(level->target, name));
    return linkat(level->source, name, level->target, name, 0) < 0 ? fail_errno("cannot link it")
                                                                   : 0;
}

/* Whites out what the inventory has before `name`, or with null all that is left of the folder. */
static int write_removals(struct walker *walker, struct level *level, unsigned depth,
                          const char *name)
{
    struct stamp old;

    for (const char *gone; (gone = peek(walker, depth, &old)) && (!name || strcmp(gone, name) < 0);
         skip_below(walker, depth)) {
        TRY(write_entry(walker, level, gone, &(struct stat){.st_mode = S_IFCHR}));
        advance(walker, &old);
    }
    return 0;
}

/* Writing to a mapped file in memory changes none of its times, so its content has to be read. */
static int take_stamp(const struct walker *walker, int folder, const char *name,
                      const struct stat *status, struct stamp *out)
{
    struct identity owner = walker->delta->owner;

    out->mode = status->st_mode;
    /* Whiteouts share an inode. */
    if (S_ISCHR(status->st_mode))
        return 0;
    out->inode = status->st_ino;
    out->changed = nanoseconds(status->st_ctim);
    out->modified = nanoseconds(status->st_mtim);
    out->size = status->st_size;
    out->foreign = status->st_uid != owner.uid || status->st_gid != owner.gid;
    if (S_ISDIR(status->st_mode) && walker->is_upper)
        out->opaque = folder_is_opaque(folder, name);
    return S_ISREG(status->st_mode) && walker->in_memory
               ? file_checksum(folder, name, &out->checksum)
               : 0;
}

static int walk_entries(struct walker *walker, struct level *level, unsigned depth);

static int walk_folder(struct walker *walker, struct level level, unsigned depth,
                       const struct stat *status, bool differs)
{
    SCOPED_FD source = level.source;
    int result = source < 0 ? source : differs ? make_level(walker, &level) : 0;

    if (result == 0)
        result = depth < DEPTH_MAX ? walk_entries(walker, &level, depth + 1)
                                   : fail(ELOOP, "folders are more than %d deep", DEPTH_MAX);
    SCOPED_FD target = level.target;
    /* An inventory that lacks something only makes the next delta larger. */
    if (result == -EACCES && walker->tree < 0)
        return 0;
    return result < 0 || target < 0 || !status ? result : attributes_copy(source, status, target);
}

/* `level` holds it, or is null for a source's own folder. */
static int walk_entry(struct walker *walker, struct level *level, int folder, const char *name,
                      unsigned depth)
{
    const char *own = level ? name : ".";
    struct stamp old, new = {.depth = depth, .name_size = strlen(name) + 1};
    struct stat status;

    if (fstatat(folder, own, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno("cannot look at it");
    const char *known = peek(walker, depth, &old);
    if ((known = known && text_is(known, name) ? known : NULL))
        advance(walker, &old);
    /* What is mounted in a private folder is not the sandbox's own. */
    if (status.st_dev != walker->device && !walker->is_upper) {
        skip_below(walker, depth);
        return 0;
    }
    TRY(take_stamp(walker, folder, own, &status, &new));
    if (walker->after)
        fwrite(&new, sizeof(new), 1, walker->after), fwrite(name, new.name_size, 1, walker->after);
    bool differs = walker->tree >= 0 && (!known || memcmp(&old, &new, sizeof(new)) != 0);
    bool is_new = !known || !S_ISDIR(old.mode) || new.opaque > old.opaque;
    if (is_new || !S_ISDIR(status.st_mode))
        skip_below(walker, depth);
    if (!S_ISDIR(status.st_mode))
        return differs && level ? write_entry(walker, level, name, &status) : 0;
    struct level below = {level, name, open_exact(folder, own, O_RDONLY | O_DIRECTORY), -1,
                          is_new && (new.opaque || !walker->is_upper) && (level || name[1])};
    if (level || name[1])
        return walk_folder(walker, below, depth, &status, differs);
    below.target = walker->tree < 0 ? -1 : fcntl(walker->tree, F_DUPFD_CLOEXEC, 0);
    return walk_folder(walker, below, depth, NULL, false);
}

static int by_name(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

static int walk_entries(struct walker *walker, struct level *level, unsigned depth)
{
    SCOPED_FREE struct dirent **entries = NULL;
    int count = scandirat(level->source, ".", &entries, NULL, by_name);
    int result = count < 0 ? fail_errno("cannot list it") : 0;

    for (int i = 0; i < count; free(entries[i++])) {
        const char *name = entries[i]->d_name;

        if (result == 0 && !text_is(name, ".") && !text_is(name, "..") &&
            (result = write_removals(walker, level, depth, name)
                          ?: walk_entry(walker, level, level->source, name, depth)) < 0 &&
            depth < 4)
            error_prefix("%s", name);
    }
    return result ?: write_removals(walker, level, depth, NULL);
}

static int walk_source(struct walker *walker, const struct delta_source *source)
{
    struct statfs filesystem;
    struct stat status;

    if (fstat(source->folder, &status) < 0 || fstatfs(source->folder, &filesystem) < 0)
        return fail_errno("cannot look at the sandbox's files");
    walker->device = status.st_dev;
    walker->is_upper = !source->path[1];
    walker->in_memory = filesystem.f_type == TMPFS_MAGIC && !walker->folds;
    /* The next write to a mapped page changes its file's time only if the page is clean. */
    if (walker->tree >= 0 && !walker->folds && syncfs(source->folder) < 0)
        return fail_errno("cannot flush the sandbox's layer");
    return walk_entry(walker, NULL, source->folder, source->path, 0);
}

/* File times come from a coarse clock, so a change within its present tick could go unseen. */
static void outlast_tick(struct timespec start)
{
    for (struct timespec now; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 &&
                              nanoseconds(start) - nanoseconds(now) < 100000000;)
        usleep(500);
}

static void close_stream(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

int delta_write(const struct delta *delta)
{
    bool writes = delta->draft >= 0;
    SCOPED_FD tree = writes ? open_exact(delta->draft, LAYER_TREE, O_RDONLY | O_DIRECTORY) : -1;
    SCOPED(close_stream) FILE *after = fdopen(fcntl(delta->after, F_DUPFD_CLOEXEC, 0), "w");
    struct walker walker = {.delta = delta, .after = after, .tree = tree};
    SCOPED_ARENA arena = {0};
    SCOPED_FD links = -1;
    struct timespec start;

    if (!after || (writes && (tree < 0 || mkdirat(delta->draft, LINKS, 0700) < 0 ||
                              (links = open_exact(delta->draft, LINKS, O_PATH)) < 0)))
        return fail_errno("cannot begin a layer");
    walker.links = links;
    if (delta->before >= 0 && lseek(delta->before, 0, SEEK_SET) == 0)
        TRY(fd_read_all(&arena, delta->before, INVENTORY_BYTES_MAX, &walker.before));
    clock_gettime(CLOCK_REALTIME, &start);
    ARRAY_EACH (source, delta->sources)
        if (source->folder >= 0)
            TRY(walk_source(&walker, source));
    if (fflush(after) != 0 || ferror(after))
        return fail_errno("cannot list the sandbox's files");
    if (!writes)
        return 0;
    TRY(leftover_remove_tree(delta->draft, LINKS));
    outlast_tick(start);
    return walker.changed;
}

int layer_fold(int layer, int draft)
{
    SCOPED_FD source = open_exact(layer, LAYER_TREE, O_RDONLY | O_DIRECTORY);
    TRY(source);
    SCOPED_FD tree = open_exact(draft, LAYER_TREE, O_RDONLY | O_DIRECTORY);
    TRY(tree);
    return walk_source(
        &(struct walker){.delta = &(struct delta){.draft = draft}, .tree = tree, .folds = true},
        &(struct delta_source){source, "/"});
}
