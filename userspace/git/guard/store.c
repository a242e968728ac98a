#include "git/guard/store.h"

#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "init/tree.h"

/* Git expects these to stay when they are empty. */
#define LASTING_FOLDERS "refs refs/heads refs/tags logs info rr-cache reftable"

struct git_lock {
    int folder;
    const char *name; /* of the file */
    char own[NAME_MAX + 8];
    bool held;
};

int git_file_remove(int folder, const char *name)
{
    return unlinkat(folder, name, 0) < 0 && errno != ENOENT ? fail_errno("cannot remove %s", name)
                                                            : 0;
}

static int unlock(struct git_lock *lock)
{
    if (lock->held)
        TRY(git_file_remove(lock->folder, lock->own));
    lock->held = false;
    return 0;
}

static void lock_close(struct git_lock *lock)
{
    unlock(lock);
    fd_close(&lock->folder);
}

#define SCOPED_LOCK(name) SCOPED(lock_close) struct git_lock name = {.folder = -1}

int git_folder_make(int top, const char *path)
{
    char inside[PATH_MAX];

    if (snprintf(inside, sizeof(inside), "%s/.", path) >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path %.200s... is too long", path);
    return tree_open_parent(top, "", inside, true);
}

int git_file_create(int folder, const char *name, const struct git_file *file)
{
    SCOPED_FD fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, file->modified};

    if (fd < 0 || (file->mode & 0666 && fchmod(fd, file->mode & 0666) < 0) ||
        fd_write_all(fd, file->content.data, file->content.size) < 0 ||
        (file->modified.tv_sec && futimens(fd, times) < 0))
        return fail_errno("cannot write %s", file->name ?: name);
    return 0;
}

int git_file_renew(int folder, const char *name, const struct git_file *file)
{
    return git_file_remove(folder, name) ?: git_file_create(folder, name, file);
}

static bool is_as_seen(int folder, const char *name, const struct git_file *seen)
{
    struct stat now;

    if (fstatat(folder, name, &now, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && !seen->inode;
    if (S_ISDIR(now.st_mode))
        return !seen->inode;
    return now.st_ino == seen->inode && now.st_size == seen->size &&
           now.st_mtim.tv_sec == seen->modified.tv_sec &&
           now.st_mtim.tv_nsec == seen->modified.tv_nsec;
}

/* A lock says whose it is, so that one which we left when we were killed is ours again. */
static int make_lock(const struct git_store *store, struct git_lock *lock)
{
    char owner[64], found[sizeof(owner)];
    struct stat drafts;

    if (fstat(store->drafts, &drafts) < 0)
        return fail_errno("cannot lock %s", lock->name);
    snprintf(owner, sizeof(owner), "bailey-git %ju", (uintmax_t)drafts.st_ino);
    SCOPED_FD fd = open_exact(lock->folder, lock->own, O_WRONLY | O_CREAT | O_EXCL);
    if ((lock->held = fd >= 0))
        return fd_write_all(fd, owner, strlen(owner) + 1);
    if (fd != -EEXIST)
        return fd;
    fd = open_exact(lock->folder, lock->own, O_RDONLY | O_NONBLOCK);
    lock->held = fd >= 0 && read(fd, found, sizeof(found)) == (ssize_t)strlen(owner) + 1 &&
                 memcmp(found, owner, strlen(owner) + 1) == 0;
    return 0;
}

static int take_lock(const struct git_store *store, const struct git_file *seen,
                     struct git_lock *lock)
{
    lock->name = path_name(seen->name);
    snprintf(lock->own, sizeof(lock->own), "%s.lock", lock->name);
    if ((lock->folder = tree_open_parent(store->gitdir, "", seen->name, true)) < 0)
        return lock->folder == -ENOTDIR || lock->folder == -ELOOP || lock->folder == -EEXIST
                   ? fail(EEXIST, "another name is in its way")
                   : lock->folder;
    TRY(make_lock(store, lock));
    if (!lock->held)
        return fail(EAGAIN, "%s/%s.lock exists", store->path, seen->name);
    if (is_as_seen(lock->folder, lock->name, seen) &&
        (!text_after(seen->name, "refs/") ||
         is_as_seen(store->gitdir, PACKED_REFS, &store->packed)))
        return 0;
    return fail(EAGAIN, "git keeps changing %s/%s", store->path, seen->name);
}

/* A file keeps its mode, since a config may be private. */
static int replace(const struct git_store *store, const struct git_file *seen,
                   struct git_file wanted)
{
    SCOPED_LOCK(lock);

    wanted.mode = seen->mode;
    TRY(git_file_renew(store->drafts, DRAFT, &wanted));
    TRY(take_lock(store, seen, &lock));
    /* Git may leave the empty folder of refs that it has deleted. */
    if (!seen->inode)
        unlinkat(lock.folder, lock.name, AT_REMOVEDIR);
    if (renameat(store->drafts, DRAFT, lock.folder, lock.name) == 0)
        return unlock(&lock);
    return errno == EISDIR ? fail(EEXIST, "another name is in its way")
                           : fail_errno("cannot write %s/%s", store->path, seen->name);
}

static int unpack_ref(struct git_store *store, const char *name)
{
    struct blob old = store->packed.content;
    const char *ending = arena_printf(store->arena, " %s\n", name), *start;
    struct git_file rest = {0};
    struct stat status;

    NEED(ending);
    if (!old.data || !(start = strstr(old.data, ending)))
        return 0;
    const char *end = start + strlen(ending);
    while (start > old.data && start[-1] != '\n')
        start--;
    if (*end == '^')
        end += strcspn(end, "\n") + !!strchr(end, '\n');
    /* The text is ours, and is changed in place, since thousands of refs may go at once. */
    memmove((char *)start, end, old.data + old.size + 1 - end);
    rest.content = store->packed.content = (struct blob){old.data, old.size - (end - start)};
    int result = replace(store, &store->packed, rest);
    /* After a failure the text is no longer the file's, so no other ref may be changed. */
    if (result < 0 || fstatat(store->gitdir, PACKED_REFS, &status, AT_SYMLINK_NOFOLLOW) < 0)
        status = (struct stat){.st_ino = 1};
    store->packed.inode = status.st_ino;
    store->packed.size = status.st_size;
    store->packed.modified = status.st_mtim;
    return result;
}

static int delete_file(struct git_store *store, const struct git_file *seen)
{
    char *folder = arena_strdup(store->arena, seen->name);
    SCOPED_LOCK(lock);

    NEED(folder);
    TRY(take_lock(store, seen, &lock));
    if (text_after(seen->name, "refs/"))
        TRY(unpack_ref(store, seen->name));
    if (seen->inode && unlinkat(lock.folder, lock.name, 0) < 0)
        return fail_errno("cannot delete %s/%s", store->path, seen->name);
    TRY(unlock(&lock));
    /* Git tells that a rebase is under way by its folder. */
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        SCOPED_FD above = tree_open_parent(store->gitdir, "", folder, false);
        if (text_has_word(LASTING_FOLDERS, ' ', folder) || above < 0 ||
            unlinkat(above, path_name(folder), AT_REMOVEDIR) < 0)
            break;
    }
    return 0;
}

/* Tables never change, and count only once the list names them. */
static int put_reftable(struct git_store *store, struct git_file seen, struct git_file wanted)
{
    SCOPED_FD folder = git_folder_make(store->gitdir, REFTABLE);
    git_files old = {0}, tables = {0};

    TRY(folder);
    TRY(git_files_decode(store->arena, seen.content, &old));
    TRY(git_files_decode(store->arena, wanted.content, &tables));
    if (!tables.count)
        return fail(EINVAL, "the repository needs it");
    struct git_file list = tables.at[--tables.count];
    VEC_EACH (table, &tables)
        if (!entry_exists(folder, path_name(table->name)))
            TRY(replace(store, &(struct git_file){.name = table->name}, *table));
    seen.name = REFTABLE_LIST;
    TRY(replace(store, &seen, list));
    VEC_EACH (table, &old)
        if (!text_is(table->name, REFTABLE_LIST) &&
            !text_has_word(list.content.data, '\n', path_name(table->name)))
            unlinkat(folder, path_name(table->name), 0);
    return 0;
}

int git_store_put(struct git_store *store, struct git_file seen, struct git_file wanted)
{
    if (text_is(seen.name, REFTABLE))
        return put_reftable(store, seen, wanted);
    return wanted.content.data ? replace(store, &seen, wanted) : delete_file(store, &seen);
}
