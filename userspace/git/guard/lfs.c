/* LFS objects, which lie two folders down in lfs/objects and are named by their SHA-256. */
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "git/guard/objects.h"
#include "git/guard/store.h"
#include "git/hash.h"
#include "init/tree.h"

#define LFS_OBJECTS "lfs/objects"
#define NAME_LENGTH (6 + 2 * GIT_HASH_MAX)

struct lfs_mover {
    int (*move)(struct lfs_mover *mover, int folder, const char *name);
    int to; /* the other gitdir */
    char path[sizeof(LFS_OBJECTS "/") + NAME_LENGTH];
    struct git_objects *objects; /* for landing */
    bool mounted;                /* for lending */
    size_t count;
};

/* Visits each object below `name` that the other gitdir lacks. */
static int visit(struct lfs_mover *mover, int parent, const char *name, unsigned depth)
{
    size_t start = sizeof(LFS_OBJECTS) + 3UL * depth, length = depth < 2 ? 2 : 2 * GIT_HASH_MAX;
    SCOPED_DIR *dir = dir_open(parent, name);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (strspn(entry->d_name, GIT_HEX) != length || entry->d_name[length])
            continue;
        mover->path[start - 1] = '/';
        memcpy(mover->path + start, entry->d_name, length + 1);
        if (depth < 2)
            TRY(visit(mover, dirfd(dir), entry->d_name, depth + 1));
        else if (S_ISREG(dir_entry_type(dir, entry)) && !entry_exists(mover->to, mover->path))
            TRY(mover->move(mover, dirfd(dir), entry->d_name));
    }
    return 0;
}

static int move_all(struct lfs_mover *mover, const char *from, const char *to)
{
    SCOPED_FD source = open_exact(AT_FDCWD, from, O_PATH | O_DIRECTORY);
    SCOPED_FD objects = source < 0 ? -1 : open_exact(source, LFS_OBJECTS, O_PATH | O_DIRECTORY);

    if (objects < 0)
        return 0;
    SCOPED_FD target = open_exact(AT_FDCWD, to, O_PATH | O_DIRECTORY);
    TRY(mover->to = target);
    mover->mounted = entry_exists(target, "lfs/" GIT_HOST_OBJECTS);
    memcpy(mover->path, LFS_OBJECTS, sizeof(LFS_OBJECTS));
    return visit(mover, objects, ".", 0);
}

static int lend(struct lfs_mover *mover, int folder, const char *name)
{
    SCOPED_FD to = tree_open_parent(mover->to, "", mover->path, true);
    char target[PATH_MAX];

    TRY(to);
    snprintf(target, sizeof(target), "../../../" GIT_HOST_OBJECTS "%s",
             mover->path + strlen(LFS_OBJECTS));
    if (mover->mounted)
        return symlinkat(target, to, name) < 0 ? fail_errno("cannot make %s", mover->path) : 0;
    SCOPED_FD from = open_exact(folder, name, O_RDONLY);
    SCOPED_FD copy = git_draft_open(to, name, 0644);
    TRY(from);
    TRY(copy);
    return git_copy_data(from, copy);
}

int git_lfs_lend(const char *host, const char *view)
{
    return move_all(&(struct lfs_mover){.move = lend}, host, view);
}

/* Holes are kept, so that a sparse file costs the host no more than it cost the task. */
static int copy_and_name(int from, int to, char hex[GIT_HEX_SIZE])
{
    static char chunk[TREE_CHUNK_SIZE];
    struct git_hash hash;
    off_t size = 0;

    git_hash_begin(&hash, GIT_HASH_MAX);
    for (ssize_t got; (got = read(from, chunk, sizeof(chunk))); size += got) {
        bool blank = got > 0 && !*chunk && memcmp(chunk, chunk + 1, got - 1) == 0;

        if (got < 0 || (!blank && pwrite(to, chunk, got, size) != got))
            return fail_errno("cannot copy an LFS object");
        git_hash_add(&hash, chunk, got);
    }
    git_hash_end_hex(&hash, hex);
    return ftruncate(to, size) < 0 ? fail_errno("cannot copy an LFS object") : 0;
}

static int land(struct lfs_mover *mover, int folder, const char *name)
{
    struct git_objects *objects = mover->objects;
    SCOPED_FD from = git_object_open(folder, name);
    SCOPED_FD draft = git_draft_open(objects->drafts, DRAFT, 0666);
    char hex[GIT_HEX_SIZE] = "";

    TRY(draft);
    if (from == -ENOENT)
        return 0;
    if (from != -EINVAL)
        TRY(from < 0 ? from : copy_and_name(from, draft, hex));
    if (!text_is(hex, name))
        return git_note(objects->notes, "left out of %s: the LFS object %s, since %s",
                        objects->gitdir, name,
                        from < 0 ? "it is mostly holes" : "its content does not have that name");
    SCOPED_FD to = tree_open_parent(mover->to, "", mover->path, true);
    TRY(to);
    mover->count++;
    return renameat(objects->drafts, DRAFT, to, name) < 0 ? fail_errno("cannot write %s", name) : 0;
}

int git_lfs_land(struct git_objects *objects, const char *view)
{
    struct lfs_mover mover = {.move = land, .objects = objects};

    TRY(move_all(&mover, view, objects->gitdir));
    if (!mover.count || type_at(objects->gitdir, "hooks/pre-push"))
        return 0;
    git_settings settings = git_settings_at(objects->arena, objects->gitdir, "config");
    return git_setting_find(&settings, "core.hookspath")
               ? 0
               : git_note(objects->notes,
                          "%s has new LFS objects, and no hook that sends them at a push; run git "
                          "lfs install there",
                          objects->gitdir);
}
