#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"

#define MEMFD_EXECUTABLE 0x10U /* MFD_EXEC, from Linux 6.3 */

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

void dir_close(DIR **dir)
{
    if (*dir)
        closedir(*dir);
    *dir = NULL;
}

int standard_streams_fill(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && (errno != EBADF || open("/dev/null", O_RDWR) != fd))
            return fail_errno("cannot make sure of the standard streams");
    return 0;
}

int fd_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);

        if (written >= 0)
            done += written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return fail_errno("cannot write");
    }
    return 0;
}

int fd_read_all(struct arena *arena, int fd, size_t limit, struct blob *out)
{
    struct stat status = {0};

    /* Room for a final NUL, and for the read that finds the end. */
    fstat(fd, &status);
    size_t size = 0, capacity = MIN((size_t)status.st_size ?: 4096, limit) + 2;
    char *data = arena_alloc(arena, capacity, 1);

    NEED(data);
    for (;;) {
        if (size + 1 == capacity)
            TRY(vec_grow(arena, &data, &capacity, 1, 8));
        ssize_t got = read(fd, data + size, capacity - size - 1);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return fail_errno("cannot read it");
        if (got == 0)
            break;
        size += got;
        if (size > limit)
            return fail(EFBIG, "it is larger than the limit of %zu KiB", limit / 1024);
    }
    *out = (struct blob){data, size};
    return 0;
}

int memory_program(const char *name, struct blob content)
{
    SCOPED_FD fd = memfd_create(name, MFD_CLOEXEC | MEMFD_EXECUTABLE);

    if (fd < 0 && errno == EINVAL)
        fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot make a memory file for %s", name);
    TRY(fd_write_all(fd, content.data, content.size));
    return fd_take(&fd);
}

int file_read(int dir, const char *path, char *buffer, size_t size)
{
    SCOPED_FD fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    ssize_t length = fd < 0 ? -1 : read(fd, buffer, size - 1);

    if (length < 0)
        return fail_errno("cannot read %s", path);
    if (length > 0 && buffer[length - 1] == '\n')
        length--;
    buffer[length] = '\0';
    return (int)length;
}

int file_write(int dir, const char *path, const char *text)
{
    SCOPED_FD fd = openat(dir, path, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        return fail_errno("cannot write %s", path);
    return 0;
}

int fd_reopen(int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    int reopened = open(path, flags | O_CLOEXEC);
    return reopened < 0 ? fail_errno("cannot open a stream anew") : reopened;
}

DIR *dir_open(int dir, const char *path)
{
    SCOPED_FD fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);

    if (stream)
        fd_take(&fd);
    else
        looked_at(path, -1);
    return stream;
}

struct dirent *dir_next(DIR *dir)
{
    struct dirent *entry;

    do {
        errno = 0;
        entry = readdir(dir);
    } while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    if (!entry)
        looked_at("a folder", -1);
    return entry;
}

mode_t dir_entry_type(DIR *dir, const struct dirent *entry)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN)
        return DTTOIF(entry->d_type);
    if (looked_at(entry->d_name, fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW)) <
        0)
        return 0;
    return status.st_mode & S_IFMT;
}

bool folder_is_empty(int dir, const char *path)
{
    SCOPED_DIR *folder = dir_open(dir, path);

    return folder && !dir_next(folder) && errno == 0;
}

bool entry_exists(int dir, const char *name)
{
    struct stat status;

    return looked_at(name, fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW)) == 0 ||
           errno != ENOENT;
}

int private_folders_make(struct arena *arena, const char *path)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return 0;
    if (errno == ENOENT) {
        const char *parent = path_parent(arena, path);

        NEED(parent);
        TRY(private_folders_make(arena, parent));
        if (mkdir(path, 0700) == 0 || errno == EEXIST)
            return 0;
    }
    return fail_errno("cannot make the folder %s", path);
}
