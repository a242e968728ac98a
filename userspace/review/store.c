#include "review/store.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/name_index.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "review/content.h"

#define DRAFT "draft"
#define FILE_BYTES_MAX ((size_t)4 << 30)

/* Whoever can write a review chooses what apply does, so the store must be the caller's alone. */
static int open_store(struct arena *arena, const struct caller *caller, const char **path)
{
    struct location location;
    struct stat status;

    NEED(*path = review_store_path(arena, caller));
    TRY(locate(arena, *path, NULL, &location));
    SCOPED_FD fd = open_exact(AT_FDCWD, *path = location.path, O_RDONLY | O_DIRECTORY);
    TRY(fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", *path);
    if (status.st_uid != caller->uid || ((status.st_mode & 077) && fchmod(fd, 0700) < 0))
        return fail(EPERM, "the folder %s, where reviews are kept, must be yours alone", *path);
    return fd_take(&fd);
}

static int open_in(struct review *review, int store, const char *path, const char *id)
{
    review->id = id;
    NEED(review->path = path_join(review->arena, path, id));
    TRY(review->fd = open_exact(store, id, O_RDONLY | O_DIRECTORY));
    return 0;
}

int store_create(struct review *review, const struct caller *caller, const char *id)
{
    const char *path = review_store_path(review->arena, caller);

    NEED(path);
    int made = private_folders_make(review->arena, path);
    if (made < 0)
        return fail_within(made, "the folder where reviews are kept");
    SCOPED_FD store = open_store(review->arena, caller, &path);
    TRY(store);
    /* Until it is locked, store_list() would take the new folder for a leftover. */
    if (flock(store, LOCK_EX) < 0 || mkdirat(store, id, 0700) < 0)
        return fail_errno("cannot make a review in %s", path);
    TRY(open_in(review, store, path, id));
    return flock(review->fd, LOCK_EX) < 0 ? fail_errno("cannot lock %s", review->path) : 0;
}

static bool is_id(const char *name)
{
    return !name[strspn(name, HEX_DIGITS)];
}

int store_list(struct arena *arena, const struct caller *caller, strings *out)
{
    const char *path;
    SCOPED_FD store = open_store(arena, caller, &path);

    if (store < 0)
        return store == -ENOENT ? 0 : store;
    SCOPED_DIR *dir = flock(store, LOCK_EX) < 0 ? NULL : dir_open(store, ".");
    if (!dir)
        return fail_errno("cannot list %s", path);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        SCOPED(store_close) struct review review = REVIEW_NONE(arena);
        const char *id = arena_strdup(arena, entry->d_name);

        NEED(id);
        if (!is_id(id) || open_in(&review, store, path, id) < 0)
            continue;
        if (store_has(&review, REVIEW_TASK))
            TRY(VEC_PUSH(arena, out, id));
        else if (flock(review.fd, LOCK_EX | LOCK_NB) == 0 && !store_has(&review, REVIEW_TASK))
            leftover_remove_tree(store, id);
    }
    return 0;
}

int store_open(struct review *review, const struct caller *caller, const char *id, bool *locked)
{
    const char *path;
    SCOPED_FD store = open_store(review->arena, caller, &path);

    TRY(store);
    TRY(open_in(review, store, path, id));
    *locked = flock(review->fd, LOCK_EX | LOCK_NB) == 0;
    return 0;
}

void store_close(struct review *review)
{
    fd_close(&review->fd);
}

bool store_has(const struct review *review, const char *name)
{
    return entry_exists(review->fd, name);
}

int store_read(struct review *review, const char *name)
{
    SCOPED_FD fd = open_exact(review->fd, name, O_RDONLY | O_NONBLOCK);
    SCOPED_ARENA scratch = {0};
    struct blob text;
    int result = fd < 0 ? fd : fd_read_all(&scratch, fd, FILE_BYTES_MAX, &text);

    if (result == 0)
        result = format_parse(review, text);
    return result < 0 ? fail_within(result, "%s/%s", review->path, name) : 0;
}

static void stream_close(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

int store_write(const struct review *review, const char *name, format_writer *writer)
{
    int fd = openat(review->fd, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    SCOPED(stream_close) FILE *stream = fd < 0 ? NULL : fdopen(fd, "w");

    if (!stream)
        fd_close(&fd);
    else if (writer)
        TRY(writer(stream, review));
    if (!stream || fflush(stream) != 0 || ferror(stream) || fsync(fd) < 0 ||
        renameat(review->fd, DRAFT, review->fd, name) < 0 || fsync(review->fd) < 0)
        return fail_errno("cannot write %s/%s", review->path, name);
    return 0;
}

int store_drop(const struct review *review, const char *name)
{
    if ((unlinkat(review->fd, name, 0) < 0 && errno != ENOENT) || fsync(review->fd) < 0)
        return fail_errno("cannot remove %s/%s", review->path, name);
    return 0;
}

int store_clear_task(const struct review *review)
{
    TRY(leftover_remove_tree(review->fd, REVIEW_SNAPSHOT));
    TRY(leftover_remove_tree(review->fd, REVIEW_BASES));
    return leftover_remove_tree(review->fd, REVIEW_LAYERS);
}

struct content_name {
    char text[sizeof(REVIEW_FILES "/") + DIGEST_LENGTH];
};

static struct content_name name_of(const char *digest)
{
    struct content_name name;

    snprintf(name.text, sizeof(name.text), REVIEW_FILES "/%s", digest);
    return name;
}

int store_keep(const struct review *review, struct blob content, struct timespec modified,
               struct version *out)
{
    SCOPED_FD fd =
        openat(review->fd, DRAFT, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    char digest[DIGEST_LENGTH + 1];

    if (fd < 0)
        return fail_errno("cannot write in %s", review->path);
    TRY(fd_write_all(fd, content.data, content.size));
    TRY(content_read(fd, -1, digest));
    if (futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, modified}) < 0 ||
        renameat(review->fd, DRAFT, review->fd, name_of(digest).text) < 0)
        return fail_errno("cannot write in %s", review->path);
    out->size = content.size;
    NEED(out->content = arena_strdup(review->arena, digest));
    return 0;
}

int store_prune(const struct review *review)
{
    SCOPED_DIR *dir = dir_open(review->fd, REVIEW_FILES);
    SCOPED_ARENA scratch = {0};
    struct name_index used = {0};

    if (!dir)
        return fail_errno("cannot list the files of %s", review->path);
    VEC_EACH (change, &review->changes) {
        TRY(name_index_add(&scratch, &used, blob_of(change->before.content)));
        TRY(name_index_add(&scratch, &used, blob_of(change->after.content)));
    }
    for (const struct dirent *entry; (entry = dir_next(dir));)
        if (name_index_find(&used, blob_of(entry->d_name)) < 0)
            unlinkat(dirfd(dir), entry->d_name, 0);
    return 0;
}

bool store_has_content(const struct review *review, const struct version *version)
{
    return *version->content && store_has(review, name_of(version->content).text);
}

int store_open_content(const struct review *review, const struct version *version)
{
    const struct content_name kept = name_of(version->content);
    const char *name = kept.text;

    /* It has the mode that the task gave it. */
    int fd = fchmodat(review->fd, name, 0600, 0) < 0 ? fail_errno("cannot open %s", name)
                                                     : content_open(review->fd, name);
    return fd < 0 ? fail_within(fd, "the review %s is damaged", review->id) : fd;
}

int store_remove(const struct review *review)
{
    SCOPED_FD store = openat(review->fd, "..", O_PATH | O_CLOEXEC);

    if (store < 0 || (unlinkat(review->fd, REVIEW_TASK, 0) < 0 && errno != ENOENT))
        return fail_errno("cannot remove %s", review->path);
    return leftover_remove_tree(store, review->id);
}
