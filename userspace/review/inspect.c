/* Whether the host still has what the task started from. */

#include "base/path.h"
#include "base/text.h"
#include "review/content.h"
#include "review/git_index.h"
#include "review/store.h"

int change_open_folder(const struct change *change)
{
    size_t length = path_name(change->path) - change->path;
    SCOPED_FREE char *folder = strndup(change->path, length > 1 ? length - 1 : length);

    NEED(folder);
    return open_exact(AT_FDCWD, folder, O_PATH | O_DIRECTORY);
}

static int read_host(const struct review *review, const struct change *change, int folder,
                     struct version *out)
{
    const char *name = path_name(change->path);
    struct stat status;

    *out = (struct version){.content = ""};
    if (folder < 0)
        return folder == -ENOENT || folder == -ENOTDIR || folder == -ELOOP ? 0 : folder;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot look at it");
    int result = content_describe(review->arena, folder, name, &status, out);
    /* An earlier apply has landed a file that its owner may not read. */
    if (result == -EACCES && status.st_mode == change->after.mode &&
        (uint64_t)status.st_size == change->after.size && store_has(review, REVIEW_APPLYING)) {
        *out = change->after;
        return 0;
    }
    return result;
}

/* A folder that goes must hold nothing that the task did not delete. */
static const char *check_emptied(const struct review *review, const struct change *change,
                                 int folder)
{
    SCOPED_DIR *dir = dir_open(folder, path_name(change->path));

    if (!dir)
        return "it cannot be listed";
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        SCOPED_ARENA scratch = {0};
        const char *path = path_join(&scratch, change->path, entry->d_name);

        if (!path || !review_find(review, path))
            return "something has been put in it on the host";
    }
    return NULL;
}

/* Whether it is in one of the states that apply passes through, or that a power cut leaves. */
static bool is_half_done(const struct review *review, const struct change *change,
                         const struct version *host)
{
    uint64_t before = change->before.mode, after = change->after.mode;
    bool swaps = before && after && S_ISDIR(before) != S_ISDIR(after);
    bool fits = host->mode ? S_ISREG(host->mode) && !host->size && !S_ISREG(before) &&
                                 !S_ISLNK(before) && host->mode == after
                           : swaps;

    return (fits || (S_ISDIR(before) && host->mode == (before | S_IRWXU))) &&
           store_has(review, REVIEW_APPLYING);
}

static const char *find_conflict(const struct review *review, const struct change *change,
                                 int folder, const struct version *host)
{
    const struct change *parent = folder < 0 ? review_find_parent(review, change) : NULL;

    if (folder < 0 && !(parent && (S_ISDIR(parent->after.mode) || !change->after.mode)) &&
        (change->after.mode || folder != -ENOENT))
        return folder == -ENOENT ? "its folder has gone from the host"
                                 : "a folder above it has been replaced on the host";
    if (change->done ||
        (S_ISDIR(host->mode) && S_ISDIR(change->after.mode) && !S_ISDIR(change->before.mode)))
        return NULL;
    if (content_same(host, &change->before) || is_half_done(review, change, host))
        return S_ISDIR(host->mode) && !S_ISDIR(change->after.mode)
                   ? check_emptied(review, change, folder)
                   : NULL;
    if (!host->mode)
        return "it has gone from the host";
    return change->before.mode ? "it has changed on the host" : "it has appeared on the host";
}

int review_inspect_one(const struct review *review, struct change *change, int folder)
{
    struct version host;
    int result = read_host(review, change, folder, &host);

    if (result == -ENOMEM)
        return result;
    change->done = result == 0 && content_same(&host, &change->after);
    if (result < 0)
        NEED(change->conflict =
                 arena_printf(review->arena, "it cannot be read: %s", strerror(-result)));
    else
        change->conflict = find_conflict(review, change, folder, &host);
    return 0;
}

int review_inspect(struct review *review)
{
    bool landed = store_has(review, REVIEW_LANDED);
    int conflicts = 0;

    VEC_EACH (change, &review->changes) {
        change->done = landed && !change->withheld;
        if (change->withheld || change->deferred || landed)
            continue;
        SCOPED_FD folder = change_open_folder(change);
        TRY(review_inspect_one(review, change, folder));
        TRY(review_merge_index(review, change, folder));
        conflicts += !!change->conflict;
    }
    return conflicts;
}
