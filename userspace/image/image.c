/*
 * The cache holds a folder for each image, named by the digest of its manifest, with `root` and
 * `config.json`. An entry is made under another name and renamed, so one that is there is whole.
 * A symlink, named by an archive's inode and times, spares opening that archive again.
 */
#include "image/image.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "image/unpack.h"

#define DOCUMENT_BYTES_MAX (4 << 20)
#define INDEX_DEPTH_MAX 4
#define DRAFT "unpacking"
#define ARCHIVE "archive"

struct image_finder {
    struct arena *arena;
    const struct caller *caller;
    const char *tag; /* or null */
    const char *cache;
    int cache_fd;
};

static int read_file(const struct image_finder *finder, const char *folder, const char *name,
                     struct blob *out)
{
    const char *path = path_join(finder->arena, folder, name);

    NEED(path);
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_errno("its %s", name);
    int result = fd_read_all(finder->arena, fd, DOCUMENT_BYTES_MAX, out);
    return result < 0 ? fail_within(result, "its %s", name) : 0;
}

static int read_blob(const struct image_finder *finder, const char *layout,
                     const struct oci_blob *blob, struct blob *out)
{
    const char *name = arena_printf(finder->arena, "blobs/sha256/%s", blob->hex);
    char hex[OCI_HEX_SIZE];

    NEED(name);
    TRY(read_file(finder, layout, name, out));
    oci_hash(*out, hex);
    return text_is(hex, blob->hex) ? 0 : fail(EBADMSG, "its %s does not match its digest", name);
}

static int find_manifest(const struct image_finder *finder, const char *layout,
                         struct oci_blob *out)
{
    struct blob text;

    if (!type_at(layout, "index.json") && type_at(layout, "manifest.json"))
        return fail(ENOTSUP, "it is in the format of Docker before 25; save it with a later "
                             "Docker, or with podman save --format oci-archive");
    TRY(read_file(finder, layout, "index.json", &text));
    TRY(oci_parse_index(finder->arena, text, finder->tag, out));
    for (int depth = 0; oci_is_index(out); depth++) {
        if (depth == INDEX_DEPTH_MAX)
            return fail(ELOOP, "its indexes are more than %d deep", INDEX_DEPTH_MAX);
        TRY(read_blob(finder, layout, out, &text));
        TRY(oci_parse_index(finder->arena, text, NULL, out));
    }
    return 0;
}

/* An image may hold setuid programs, which become the caller's; so nobody else may enter. */
static int open_cache(struct image_finder *finder)
{
    const char *path = image_cache_path(finder->arena, finder->caller);
    struct location location;
    struct stat status;

    NEED(path);
    int made = private_folders_make(finder->arena, path);
    if (made < 0)
        return fail_within(made, "the cache");
    TRY(locate(finder->arena, path, NULL, &location));
    finder->cache = location.path;
    TRY(finder->cache_fd = open_exact(AT_FDCWD, location.path, O_RDONLY | O_DIRECTORY));
    if (fstat(finder->cache_fd, &status) < 0)
        return fail_errno("cannot look at the cache %s", path);
    if (status.st_uid != finder->caller->uid ||
        ((status.st_mode & 077) && fchmod(finder->cache_fd, 0700) < 0))
        return fail(EPERM, "the cache %s must be yours, with mode 0700", path);
    return 0;
}

static bool is_cached(const struct image_finder *finder, const char *name)
{
    return type_at(finder->cache, name);
}

/* One run at a time adds to the cache. It lasts until the cache is closed. */
static int lock_cache(const struct image_finder *finder)
{
    if (TEMP_FAILURE_RETRY(flock(finder->cache_fd, LOCK_EX)) < 0)
        return fail_errno("cannot lock the cache %s", finder->cache);
    return 0;
}

/* A run that was killed may have left one of that name. */
static int make_draft(const struct image_finder *finder, const char *name, const char **out)
{
    TRY(leftover_remove_tree(finder->cache_fd, name));
    NEED(*out = path_join(finder->arena, finder->cache, name));
    return mkdirat(finder->cache_fd, name, 0700) < 0 ? fail_errno("cannot make %s", *out) : 0;
}

static int fill_entry(const struct image_finder *finder, const char *layout,
                      const struct oci_blob *chosen)
{
    struct oci_manifest manifest;
    struct blob text;
    const char *draft;

    TRY(read_blob(finder, layout, chosen, &text));
    TRY(oci_parse_manifest(finder->arena, text, &manifest));
    TRY(read_blob(finder, layout, &manifest.config, &text));
    TRY(oci_parse_config(finder->arena, text, &(strings){0}));
    TRY(make_draft(finder, DRAFT, &draft));
    TRY(unpack_layers(finder->arena, finder->caller, layout, &manifest, draft));

    SCOPED_FD config = openat(finder->cache_fd, DRAFT "/config.json",
                              O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (config < 0 || fd_write_all(config, text.data, text.size) < 0 || syncfs(config) < 0 ||
        renameat(finder->cache_fd, DRAFT, finder->cache_fd, chosen->hex) < 0)
        return fail_errno("cannot add it to the cache %s", finder->cache);
    return 0;
}

/* Keeps the failure that came before. */
static int discard(const struct image_finder *finder, const char *name, int result)
{
    const char *message = result < 0 ? arena_strdup(finder->arena, error_message()) : NULL;
    int removed = leftover_remove_tree(finder->cache_fd, name);

    return result < 0 ? fail(-result, "%s", message ?: "out of memory") : removed;
}

static int cache_layout(const struct image_finder *finder, const char *layout, const char **entry)
{
    struct oci_blob chosen;

    TRY(find_manifest(finder, layout, &chosen));
    *entry = chosen.hex;
    if (!is_cached(finder, chosen.hex))
        TRY(lock_cache(finder));
    return is_cached(finder, chosen.hex)
               ? 0
               : discard(finder, DRAFT, fill_entry(finder, layout, &chosen));
}

static int open_archive(const struct image_finder *finder, const char *archive, const char *alias)
{
    const char *layout, *entry;

    TRY(make_draft(finder, ARCHIVE, &layout));
    TRY(unpack_archive(finder->arena, finder->caller, archive, layout));
    TRY(cache_layout(finder, layout, &entry));
    unlinkat(finder->cache_fd, alias, 0);
    if (symlinkat(entry, finder->cache_fd, alias) < 0)
        return fail_errno("cannot add it to the cache %s", finder->cache);
    return 0;
}

static int cache_archive(const struct image_finder *finder, const char *archive, const char **entry)
{
    char hex[OCI_HEX_SIZE];
    struct stat status;

    if (stat(archive, &status) < 0)
        return fail_errno("cannot look at it");
    const char *key =
        arena_printf(finder->arena, "%ju %ju %jd %jd.%ld %s", (uintmax_t)status.st_dev,
                     (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                     (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec, finder->tag ?: "");
    NEED(key);
    oci_hash((struct blob){key, strlen(key)}, hex);
    NEED(*entry = arena_printf(finder->arena, ARCHIVE "-%s", hex));
    if (!is_cached(finder, *entry))
        TRY(lock_cache(finder));
    return is_cached(finder, *entry)
               ? 0
               : discard(finder, ARCHIVE, open_archive(finder, archive, *entry));
}

static int take_from_cache(struct image_finder *finder, const struct location *source,
                           struct image *image)
{
    struct location folder;
    struct blob config;
    const char *entry;

    TRY(open_cache(finder));
    TRY((S_ISREG(source->type) ? cache_archive : cache_layout)(finder, source->path, &entry));
    NEED(entry = path_join(finder->arena, finder->cache, entry));
    TRY(locate(finder->arena, entry, NULL, &folder));
    TRY(read_file(finder, folder.path, "config.json", &config));
    NEED(image->root = path_join(finder->arena, folder.path, "root"));
    return oci_parse_config(finder->arena, config, &image->variables);
}

/* A name may hold colons itself, so the longest part that exists is the path. */
static int split_tag(struct image_finder *finder, const char *text, struct image *image,
                     struct location *out)
{
    const char *whole = absolute_path(finder->arena, finder->caller, text);

    NEED(whole);
    for (size_t length = strlen(whole);;) {
        NEED(image->source = arena_strndup(finder->arena, whole, length));
        TRY(locate(finder->arena, image->source, NULL, out));
        if (out->type)
            return 0;
        const char *colon = memrchr(whole, ':', length);
        if (!colon || !colon[1])
            return fail(ENOENT, "there is no such file or folder; bailey pulls nothing, so save "
                                "the image to a file first");
        finder->tag = colon + 1;
        length = colon - whole;
    }
}

static int find_image(struct image_finder *finder, const char *text, struct image *image)
{
    struct location source;

    ACCESS_FILES_AS(finder->caller->uid, finder->caller->gid);
    TRY(split_tag(finder, text, image, &source));
    if (S_ISREG(source.type) || type_at(source.path, "oci-layout") ||
        (type_at(source.path, "manifest.json") && type_at(source.path, "repositories")))
        return take_from_cache(finder, &source, image);
    if (!S_ISDIR(source.type) || finder->tag)
        return fail(EINVAL, "it is not a root folder, an OCI layout or an archive of one");
    if (text_is(source.path, "/"))
        return fail(EPERM, "the host's own root cannot be an image; without one, the sandbox has "
                           "the host's system");
    image->root = source.path;
    return 0;
}

int image_prepare(const struct policy *policy, const struct caller *caller, struct image *out)
{
    const char *text = policy->settings[SETTING_IMAGE].text;
    struct image_finder finder = {.arena = policy->arena, .caller = caller, .cache_fd = -1};
    struct image image = {0};
    int result = text ? UNLESS_SHORT(find_image(&finder, text, &image)) : 0;

    fd_close(&finder.cache_fd);
    if (result < 0)
        return fail_within(result, "the image %s", text);
    *out = image;
    return 0;
}
