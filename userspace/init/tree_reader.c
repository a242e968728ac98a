#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "init/tree.h"

/* The kernel's own files, as in /proc, claim to be empty. */
#define UNSIZED_BYTES_MAX (4 << 20)

static int read_span(struct tree_reader *reader, int fd, uint64_t at, uint64_t end)
{
    static char buffer[TREE_CHUNK_SIZE];
    ssize_t got = 0;

    for (; at < end && (got = read(fd, buffer, MIN(sizeof(buffer), end - at))) > 0; at += got)
        TRY(reader->on_data(reader->context, at, buffer, got));
    return got < 0 ? fail_errno("cannot read %s", reader->path) : 0;
}

/* A file may be growing, so no more is read than its entry said. */
static int read_file(struct tree_reader *reader, int fd, off_t size)
{
    if (!reader->sparse)
        return read_span(reader, fd, 0,
                         size            ? (uint64_t)size
                         : reader->named ? UINT64_MAX
                                         : UNSIZED_BYTES_MAX);
    for (off_t at = 0, hole; at < size; at = hole) {
        if ((at = lseek(fd, at, SEEK_DATA)) < 0 && errno == ENXIO)
            break;
        if (at < 0 || (hole = lseek(fd, at, SEEK_HOLE)) < 0 || lseek(fd, at, SEEK_SET) < 0)
            return fail_errno("cannot read %s", reader->path);
        TRY(read_span(reader, fd, at, MIN(hole, size)));
    }
    return 0;
}

static int read_entry(struct tree_reader *reader, int folder, const char *name, unsigned depth);

static int read_folder(struct tree_reader *reader, int *fd, unsigned depth)
{
    size_t length = strlen(reader->path), start = length - (strcmp(reader->path, "/") == 0);
    SCOPED_DIR *dir = fdopendir(*fd);

    if (!dir)
        return fail_errno("cannot list %s", reader->path);
    fd_take(fd);
    for (const struct dirent *entry; (entry = dir_next(dir)); reader->path[length] = '\0') {
        if (start + strlen(entry->d_name) + 2 > sizeof(reader->path)) {
            struct tree_entry unread = {reader->path, "", "", S_IFDIR, 0, 0, false};

            TRY(reader->on_entry(reader->context, &unread,
                                 fail(ENAMETOOLONG, "a path below %s is too long", reader->path)));
            continue;
        }
        stpcpy(stpcpy(reader->path + start, "/"), entry->d_name);
        TRY(read_entry(reader, dirfd(dir), entry->d_name, depth + 1));
    }
    return errno ? fail_errno("cannot list %s", reader->path) : 0;
}

/* What was opened must be what was looked at. */
static int open_entry(const struct tree_reader *reader, int folder, const char *name, bool follows,
                      struct stat *status)
{
    mode_t type = status->st_mode & S_IFMT, needed = S_ISDIR(type) ? 0500 : 0400;

    if (reader->forces && (status->st_mode & needed) != needed &&
        fchmodat(folder, name, status->st_mode | needed, 0) < 0)
        return fail_errno("cannot read %s", reader->path);
    SCOPED_FD fd = openat(
        folder, name, O_RDONLY | O_CLOEXEC | O_NOCTTY | (follows ? 0 : O_NOFOLLOW | O_NONBLOCK));
    if (fd < 0 || fstat(fd, status) < 0)
        return fail_errno("cannot read %s", reader->path);
    if ((status->st_mode & S_IFMT) != type)
        return fail(ESTALE, "%s was replaced while it was being copied", reader->path);
    return fd_take(&fd);
}

static int read_entry(struct tree_reader *reader, int folder, const char *name, unsigned depth)
{
    static char target[PATH_MAX];
    bool follows = reader->named && depth == 0;
    struct stat status = {0};
    SCOPED_FD fd = -1;
    ssize_t length = 0;
    int error = 0;

    if (fstatat(folder, name, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISLNK(status.st_mode) &&
         (length = readlinkat(folder, name, target, sizeof(target) - 1)) < 0))
        error = fail_errno("cannot read %s", reader->path);
    else if (S_ISDIR(status.st_mode) && depth == TREE_DEPTH_MAX)
        error = fail(ELOOP, "%s is more than %d folders deep", reader->path, TREE_DEPTH_MAX);
    else if (S_ISDIR(status.st_mode) ? depth < reader->depth
                                     : reader->on_data && (follows || S_ISREG(status.st_mode)))
        error = (fd = open_entry(reader, folder, name, follows, &status)) < 0 ? fd : 0;
    if (error == -ENOENT && depth > 0)
        return 0;
    if (fd >= 0 && !S_ISDIR(status.st_mode))
        status.st_mode = S_IFREG | (status.st_mode & ~S_IFMT);
    target[MAX(length, 0)] = '\0';

    struct tree_entry entry = {
        reader->path,
        target,
        "",
        status.st_mode,
        S_ISREG(status.st_mode) ? status.st_size : 0,
        (int64_t)((uint64_t)status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec),
        status.st_uid == geteuid()};
    int passed_over = reader->on_entry(reader->context, &entry, error);
    if (passed_over || fd < 0)
        return MIN(passed_over, 0);
    return S_ISDIR(status.st_mode) ? read_folder(reader, &fd, depth)
                                   : read_file(reader, fd, status.st_size);
}

int tree_read(struct tree_reader *reader, int folder, const char *name)
{
    return read_entry(reader, folder, name, 0);
}
