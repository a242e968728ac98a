#include "unpack/extract.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/name_index.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/leftovers.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define BLOCK_BYTES (128 << 10)
#define BYTES_PER_ENTRY 16384 /* more than a tar needs for an entry's headers */

struct extractor {
    const struct extraction *job;
    struct arena arena;
    struct archive *stream, *tar, *disk;
    struct name_index own; /* the paths of this layer, which its whiteouts spare */
    uint64_t bytes, entries, streamed;
    char block[BLOCK_BYTES];
};

static EVP_MD_CTX *hash;

int extract_prepare(void)
{
    NEED((hash = EVP_MD_CTX_new()) && EVP_DigestInit_ex(hash, EVP_sha256(), NULL));
    return 0;
}

int extract_read_name(struct arena *arena, const char *name, char **path)
{
    char *end = *path = arena_alloc(arena, strlen(name) + 2, 1);

    NEED(end);
    for (size_t length; (length = path_next(&name)); name += length) {
        if (length == 2 && text_after(name, ".."))
            *(end = strrchr(*path, '/') ?: *path) = '\0';
        else if (length > 1 || *name != '.')
            end += sprintf(end, "/%.*s", (int)length, name);
    }
    char *last = strrchr(*path, '/');
    if (!last) {
        **path = '/';
        (*path)[1] = '\0';
        return ENTRY_IS_ROOT;
    }
    const char *removed = text_after(++last, WHITEOUT);
    if (text_is(last, OPAQUE)) {
        last[last - 1 == *path ? 0 : -1] = '\0';
        return ENTRY_IS_OPAQUE;
    }
    if (removed && (!*removed || text_has_word(". ..", ' ', removed)))
        return fail(EINVAL, "%s is a whiteout of nothing", *path);
    if (removed)
        memmove(last, removed, strlen(removed) + 1);
    return removed ? ENTRY_IS_WHITEOUT : ENTRY_IS_FILE;
}

static int blame(struct archive *archive)
{
    int code = archive_errno(archive);

    if (code == ENOSPC || code == EDQUOT)
        return fail(code, "the cache's disk is full; bailey image prune --all makes room");
    return fail(EIO, "%s", archive_error_string(archive) ?: "it is damaged");
}

static la_ssize_t read_stream(struct archive *tar, void *context, const void **data)
{
    struct extractor *extractor = context;
    la_ssize_t size = archive_read_data(extractor->stream, extractor->block, BLOCK_BYTES);

    *data = extractor->block;
    if (size < 0 || !EVP_DigestUpdate(hash, *data, size)) {
        archive_set_error(tar, EIO, "%s", archive_error_string(extractor->stream) ?: "no hash");
        return ARCHIVE_FATAL;
    }
    /* Padding and headers could go on for ever, and make no file. */
    extractor->streamed += size;
    if (extractor->streamed >
        extractor->bytes + (extractor->entries + 1024) * (uint64_t)BYTES_PER_ENTRY) {
        archive_set_error(tar, EIO, "it holds far more than its files");
        return ARCHIVE_FATAL;
    }
    return size;
}

static bool is_own(const struct extractor *extractor, const char *path)
{
    return name_index_find(&extractor->own, blob_of(path)) >= 0;
}

static int note_own(struct extractor *extractor, const char *path)
{
    for (size_t length = strlen(path); length > 0;
         length = (const char *)memrchr(path, '/', length) - path)
        TRY(name_index_add(&extractor->arena, &extractor->own, (struct blob){path, length}));
    return 0;
}

static int remove_lower(struct extractor *extractor, const char *path, bool only_below);

static int empty_folder(struct extractor *extractor, const char *folder)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        SCOPED_ARENA scratch = {0};
        const char *path = path_join(&scratch, folder, entry->d_name);

        NEED(path);
        TRY(remove_lower(extractor, path, false));
    }
    return 0;
}

static int remove_lower(struct extractor *extractor, const char *path, bool only_below)
{
    if (only_below || is_own(extractor, path))
        return empty_folder(extractor, path);
    int result = leftover_remove_tree(AT_FDCWD, path);
    return result == -ENOTDIR ? 0 : result;
}

/* Files stay the layer's owner's, so that a command without --as-root can use them all. */
static int note_owner(struct archive_entry *entry, const char *path)
{
    char owner[48];

    if (!archive_entry_uid(entry) && !archive_entry_gid(entry)) {
        if (archive_entry_filetype(entry) == AE_IFDIR)
            lremovexattr(path, OWNER_ATTRIBUTE);
        return 0;
    }
    int length = snprintf(owner, sizeof(owner), "%" PRId64 ":%" PRId64, archive_entry_uid(entry),
                          archive_entry_gid(entry));
    if (lsetxattr(path, OWNER_ATTRIBUTE, owner, length, 0) < 0 && errno != ENOTSUP &&
        errno != EPERM)
        return fail_errno("cannot note the owner of %s", path);
    return 0;
}

static int write_entry(struct extractor *extractor, struct archive_entry *entry, const char *path)
{
    mode_t type = archive_entry_filetype(entry), mode = archive_entry_perm(entry);
    bool is_layer = extractor->job->digest;
    struct stat present;

    if (S_ISCHR(type) || S_ISBLK(type) || S_ISSOCK(type) || (S_ISFIFO(type) && !is_layer))
        return 0;
    if (lstat(path, &present) == 0 && !(S_ISDIR(present.st_mode) && S_ISDIR(type)))
        TRY(leftover_remove_tree(AT_FDCWD, path));
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_perm(entry, !is_layer       ? 0755
                                  : S_ISDIR(type) ? mode & ~S_ISUID
                                                  : mode & ACCESSPERMS);
    if (archive_read_extract2(extractor->tar, entry, extractor->disk) != ARCHIVE_OK)
        return fail_within(blame(extractor->tar), "%s", path);
    return is_layer ? note_own(extractor, path) ?: note_owner(entry, path) : 0;
}

static int take_entry(struct extractor *extractor, struct archive_entry *entry)
{
    char *path;
    int meaning = extract_read_name(&extractor->arena, archive_entry_pathname(entry) ?: "", &path);
    uint64_t size = archive_entry_size(entry);

    TRY(meaning);
    if (++extractor->entries > extractor->job->entries)
        return fail(EFBIG, "it has too many files; BAILEY_IMAGE_FILES raises the limit");
    if (size > extractor->job->bytes - extractor->bytes)
        return fail(EFBIG, "it is too large; BAILEY_IMAGE_SIZE raises the limit");
    extractor->bytes += size;
    if (meaning == ENTRY_IS_FILE)
        return write_entry(extractor, entry, path);
    return meaning == ENTRY_IS_ROOT ? 0 : remove_lower(extractor, path, meaning == ENTRY_IS_OPAQUE);
}

static int check_digest(struct extractor *extractor)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    char hex[2 * EVP_MAX_MD_SIZE + 1];
    const void *rest;
    unsigned length;
    la_ssize_t size;

    while ((size = read_stream(extractor->tar, extractor, &rest)) > 0)
        continue;
    if (size < 0)
        return blame(extractor->tar);
    NEED(EVP_DigestFinal_ex(hash, sum, &length));
    for (size_t i = 0; i < length; i++)
        sprintf(hex + 2 * i, "%02x", sum[i]);
    return text_is(hex, extractor->job->digest) ? 0 : fail(EBADMSG, "it does not match its digest");
}

/* The program ends afterwards, so nothing is freed. */
int extract(const struct extraction *job)
{
    static struct extractor extractor;
    struct archive_entry *entry;
    int status;

    extractor.job = job;
    NEED((extractor.stream = archive_read_new()) && (extractor.tar = archive_read_new()) &&
         (extractor.disk = archive_write_disk_new()));
    archive_read_support_filter_gzip(extractor.stream);
    archive_read_support_filter_zstd(extractor.stream);
    archive_read_support_filter_xz(extractor.stream);
    archive_read_support_filter_bzip2(extractor.stream);
    archive_read_support_format_raw(extractor.stream);
    archive_read_support_format_tar(extractor.tar);
    archive_write_disk_set_options(extractor.disk, ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME);
    if (archive_read_open_fd(extractor.stream, job->source, BLOCK_BYTES) != ARCHIVE_OK ||
        archive_read_next_header(extractor.stream, &entry) != ARCHIVE_OK)
        return fail_within(blame(extractor.stream), "it is not a tar");
    if (archive_read_open(extractor.tar, &extractor, NULL, read_stream, NULL) != ARCHIVE_OK)
        return fail_within(blame(extractor.tar), "it is not a tar");
    /* A warning is about a name that is not in our locale, and whose bytes are then kept. */
    while ((status = archive_read_next_header(extractor.tar, &entry)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN)
        TRY(take_entry(&extractor, entry));
    if (status != ARCHIVE_EOF)
        return extractor.entries ? blame(extractor.tar)
                                 : fail_within(blame(extractor.tar), "it is not a tar");
    if (archive_write_close(extractor.disk) != ARCHIVE_OK)
        return blame(extractor.disk);
    return job->digest ? check_digest(&extractor) : 0;
}
