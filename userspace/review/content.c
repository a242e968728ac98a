#include "review/content.h"

#include <endian.h>
#include <limits.h>
#include <sha2.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"

#define BLOCK ((size_t)4096)
#define BLOCKS_AT_ONCE 32

int content_open(int folder, const char *name)
{
    SCOPED_FD fd = open_exact(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;

    TRY(fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", name);
    if (!S_ISREG(status.st_mode))
        return fail(ESTALE, "%s is not a regular file", name);
    return fd_take(&fd);
}

/* Returns whether any of it is not zero. */
static bool digest_blocks(SHA2_CTX *hash, const uint8_t *data, size_t size, uint64_t offset)
{
    static const uint8_t zeros[BLOCK];
    bool any = false;

    for (size_t at = 0; at < size; at += BLOCK) {
        size_t length = MIN(size - at, BLOCK);
        uint64_t position = htole64(offset + at);

        if (memcmp(data + at, zeros, length) == 0)
            continue;
        SHA256Update(hash, (const uint8_t *)&position, sizeof(position));
        SHA256Update(hash, data + at, length);
        any = true;
    }
    return any;
}

int content_read(int fd, int copy, char digest[DIGEST_LENGTH + 1])
{
    uint8_t data[BLOCK * BLOCKS_AT_ONCE];
    off_t size = lseek(fd, 0, SEEK_END);
    SHA2_CTX hash;

    SHA256Init(&hash);
    for (off_t at = 0; at < size; at += sizeof(data)) {
        if ((at = lseek(fd, at, SEEK_DATA)) < 0 && errno == ENXIO)
            break;
        ssize_t got = at < 0 ? -1 : pread(fd, data, sizeof(data), at -= at % (off_t)BLOCK);
        if (got < 0)
            return fail_errno("cannot read it");
        if (!digest_blocks(&hash, data, got, at) || copy < 0)
            continue;
        if (lseek(copy, at, SEEK_SET) < 0)
            return fail_errno("cannot write");
        TRY(fd_write_all(copy, data, got));
    }
    if (size < 0 || (copy >= 0 && ftruncate(copy, size) < 0))
        return fail_errno("cannot copy it");
    uint64_t ending = htole64(size);
    SHA256Update(&hash, (const uint8_t *)&ending, sizeof(ending));
    SHA256End(&hash, digest);
    return 0;
}

uint64_t content_mode(uint64_t mode)
{
    return mode & (S_IFMT | ACCESSPERMS | (S_ISDIR(mode) ? S_ISVTX : 0));
}

mode_t content_new_folder_mode(void)
{
    mode_t mask = umask(0);

    umask(mask);
    return S_IFDIR | (ACCESSPERMS & ~mask);
}

int content_describe(struct arena *arena, int folder, const char *name, const struct stat *status,
                     struct version *out)
{
    struct version version = {.mode = content_mode(status->st_mode)};
    char text[PATH_MAX + 1] = "";

    if (S_ISREG(version.mode)) {
        SCOPED_FD fd = content_open(folder, name);

        TRY(fd);
        TRY(content_read(fd, -1, text));
        version.size = status->st_size;
    }
    if (S_ISLNK(version.mode) && readlinkat(folder, name, text, PATH_MAX) < 0)
        return fail_errno("cannot read the symlink %s", name);
    NEED(version.content = arena_strdup(arena, text));
    *out = version;
    return 0;
}

bool content_same(const struct version *left, const struct version *right)
{
    return left->mode == right->mode && text_is(left->content, right->content);
}
