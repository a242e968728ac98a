#include "image/layer_files.h"

#include <limits.h>
#include <linux/limits.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <zlib.h>

#include "base/fd.h"
#include "base/text.h"

#define BUFFER_BYTES (256 << 10)

bool folder_is_opaque(int parent, const char *name)
{
    SCOPED_FD folder = open_exact(parent, name, O_RDONLY | O_DIRECTORY);
    char value = 0;

    return fgetxattr(folder, OPAQUE_ATTRIBUTE, &value, 1) == 1 && value == 'y';
}

int folder_mark(int folder, const char *attribute, const char *value)
{
    if (fsetxattr(folder, attribute, value, strlen(value), 0) < 0)
        return fail_errno("snapshots need a local disk with extended attributes; XDG_STATE_HOME "
                          "moves them");
    return 0;
}

/* Reads all but the holes, and writes it to `target` unless that is -1. */
static int pass_data(int source, int target, uint32_t *checksum)
{
    static unsigned char buffer[BUFFER_BYTES];
    off_t at = 0;

    while ((at = lseek(source, at, SEEK_DATA)) >= 0) {
        for (off_t end = lseek(source, at, SEEK_HOLE); at < end;) {
            ssize_t size = pread(source, buffer, MIN(end - at, BUFFER_BYTES), at);

            if (size <= 0)
                return fail_errno("cannot read it");
            if (checksum)
                *checksum = crc32(crc32(*checksum, (void *)&at, sizeof(at)), buffer, size);
            if (target >= 0)
                TRY(lseek(target, at, SEEK_SET) < 0 ? fail_errno("cannot write it")
                                                    : fd_write_all(target, buffer, size));
            at += size;
        }
    }
    return errno == ENXIO ? 0 : fail_errno("cannot read it");
}

int file_checksum(int folder, const char *name, uint32_t *out)
{
    SCOPED_FD file = open_exact(folder, name, O_RDONLY | O_NONBLOCK);

    return file < 0 ? file : pass_data(file, -1, out);
}

static int copy_extended(int source, int target)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t size = flistxattr(source, names, sizeof(names));
    struct blob rest = {names, MAX(size, 0)};

    for (const char *name; (name = blob_next_string(&rest));) {
        if (text_after(name, "user.overlay.") ||
            !(text_after(name, "user.") || text_after(name, "system.posix_acl_")))
            continue;
        if ((size = fgetxattr(source, name, value, sizeof(value))) < 0 ||
            fsetxattr(target, name, value, size, 0) < 0)
            return fail_errno("cannot copy its attribute %s", name);
    }
    return 0;
}

int attributes_copy(int source, const struct stat *status, int target)
{
    mode_t kept = S_ISDIR(status->st_mode) ? ALLPERMS & ~S_ISUID : ACCESSPERMS;

    TRY(copy_extended(source, target));
    if (fchown(target, status->st_uid, status->st_gid) < 0 ||
        fchmod(target, status->st_mode & kept) < 0 ||
        futimens(target, (struct timespec[]){status->st_atim, status->st_mtim}) < 0)
        return fail_errno("cannot copy its attributes");
    return 0;
}

static int copy_file(int folder, const char *name, const struct stat *status, int target)
{
    SCOPED_FD source = open_exact(folder, name, O_RDONLY | O_NONBLOCK);
    TRY(source);
    SCOPED_FD copy = open_exact(target, name, O_WRONLY | O_CREAT | O_EXCL);
    TRY(copy);
    TRY(pass_data(source, copy, NULL));
    if (ftruncate(copy, status->st_size) < 0)
        return fail_errno("cannot write it");
    return attributes_copy(source, status, copy);
}

static int copy_node(int folder, const char *name, const struct stat *status, int target)
{
    char text[PATH_MAX] = "";
    bool failed = S_ISLNK(status->st_mode)
                      ? readlinkat(folder, name, text, sizeof(text) - 1) < 0 ||
                            symlinkat(text, target, name) < 0
                      : mkfifoat(target, name, 0) < 0 ||
                            fchmodat(target, name, status->st_mode & ACCESSPERMS, 0) < 0;

    if (failed || fchownat(target, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) < 0 ||
        utimensat(target, name, (struct timespec[]){status->st_atim, status->st_mtim},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno("cannot copy it");
    return 0;
}

int entry_copy(int folder, const char *name, const struct stat *status, int target, int links)
{
    char inode[48];

    if (S_ISLNK(status->st_mode) || S_ISFIFO(status->st_mode))
        return copy_node(folder, name, status, target);
    if (!S_ISREG(status->st_mode))
        return mknodat(target, name, S_IFCHR, 0) < 0 ? fail_errno("cannot make a whiteout") : 0;
    snprintf(inode, sizeof(inode), "%jx-%jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    if (status->st_nlink > 1 && linkat(links, inode, target, name, 0) == 0)
        return 0;
    if (status->st_nlink > 1 && errno != ENOENT)
        return fail_errno("cannot link it");
    TRY(copy_file(folder, name, status, target));
    if (status->st_nlink > 1 && linkat(target, name, links, inode, 0) < 0)
        return fail_errno("cannot link it");
    return 0;
}
