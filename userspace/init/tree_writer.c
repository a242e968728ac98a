#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "init/tree.h"

struct late_mode {
    struct late_mode *next;
    mode_t mode;
    char path[];
};

/* Opens the last name in the first `length` bytes of `path`, which lies in `above`. */
static int open_folder(int above, const char *prefix, const char *path, const char *start,
                       size_t length, bool makes)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int shown = (int)(start + length - path);
    char name[NAME_MAX + 2];

    snprintf(name, sizeof(name), "%.*s", (int)length, start);
    if (strcmp(name, "..") == 0)
        return fail(EINVAL, "%s%s: a path may not hold '..'", prefix, path);
    int fd = openat(above, name, flags);
    if (fd < 0 && errno == ENOENT && makes && (mkdirat(above, name, 0777) == 0 || errno == EEXIST))
        fd = openat(above, name, flags);
    if (fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return fail(ENOTDIR, "cannot use %s%.*s as a folder: a symlink or a file is in the way",
                    prefix, shown, path);
    return fd < 0 ? fail_errno("cannot use %s%.*s as a folder", prefix, shown, path) : fd;
}

int tree_open_parent(int top, const char *prefix, const char *path, bool makes)
{
    SCOPED_FD folder = fcntl(top, F_DUPFD_CLOEXEC, 0);
    const char *cursor = path;

    if (folder < 0)
        return fail_errno("cannot open %s", prefix);
    for (size_t length; (length = path_next(&cursor)) && cursor[length]; cursor += length) {
        SCOPED_FD above = fd_take(&folder);

        TRY(folder = open_folder(above, prefix, path, cursor, length, makes));
    }
    return fd_take(&folder);
}

static int cannot_write(const struct tree_writer *writer)
{
    return fail_errno("cannot write %s%s", writer->prefix, writer->path);
}

static void drop_draft(struct tree_writer *writer)
{
    if (*writer->draft)
        unlinkat(writer->folder, writer->draft, 0);
    *writer->draft = '\0';
    fd_close(&writer->file);
    fd_close(&writer->folder);
}

/*
 * The draft is renamed into place, so it follows no symlink there and spoils nothing if it fails.
 */
static int commit(struct tree_writer *writer)
{
    const struct tree_entry *entry = &writer->entry;
    struct timespec time = {entry->modified / 1000000000, entry->modified % 1000000000};
    int result = 0;

    if ((writer->file >= 0 && entry->size && ftruncate(writer->file, (off_t)entry->size) < 0) ||
        (writer->file >= 0 && entry->modified > 0 &&
         futimens(writer->file, (struct timespec[]){time, time}) < 0) ||
        (*writer->draft &&
         renameat(writer->folder, writer->draft, writer->folder, path_name(writer->path)) < 0))
        result = cannot_write(writer);
    else
        *writer->draft = '\0';
    drop_draft(writer);
    return result;
}

static int write_folder(struct tree_writer *writer, const char *name, mode_t mode)
{
    bool made = mkdirat(writer->folder, name, 0777) == 0;
    SCOPED_FD folder =
        open_folder(writer->folder, writer->prefix, writer->path, name, strlen(name), true);

    TRY(folder);
    if (!made || writer->to_host)
        return 0;
    if (fchmodat(writer->folder, name, mode | 0700, 0) < 0)
        return cannot_write(writer);
    if ((mode & 0700) == 0700)
        return 0;
    struct late_mode *late = malloc(sizeof(*late) + strlen(writer->path) + 1);
    NEED(late);
    *late = (struct late_mode){writer->late_modes, mode};
    stpcpy(late->path, writer->path);
    writer->late_modes = late;
    return 0;
}

static int open_in_place(struct tree_writer *writer, const char *name, mode_t mode)
{
    struct stat status;

    writer->file =
        openat(writer->folder, name,
               O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, mode);
    if (writer->file < 0 || fstat(writer->file, &status) < 0)
        return cannot_write(writer);
    return S_ISREG(status.st_mode)
               ? 0
               : fail(EINVAL, "%s%s is not a regular file", writer->prefix, writer->path);
}

static int open_draft(struct tree_writer *writer, const struct tree_entry *entry, mode_t mode)
{
    unsigned long long random;

    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get random bytes");
    snprintf(writer->draft, sizeof(writer->draft), TREE_DRAFT "%016llx", random);
    if (S_ISLNK(entry->mode))
        return symlinkat(entry->target, writer->folder, writer->draft) < 0 ? cannot_write(writer)
                                                                           : 0;
    writer->file =
        openat(writer->folder, writer->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode | 0600);
    return writer->file < 0 || (!writer->to_host && fchmod(writer->file, mode) < 0)
               ? cannot_write(writer)
               : 0;
}

int tree_write_entry(struct tree_writer *writer, const struct tree_entry *entry)
{
    mode_t mode = entry->mode & 0777;

    TRY(commit(writer));
    free(writer->path);
    NEED(writer->path = strdup(entry->path));
    writer->entry = (struct tree_entry){.size = entry->size, .modified = entry->modified};
    TRY(writer->folder = tree_open_parent(writer->top, writer->prefix, writer->path, true));

    const char *name = path_name(writer->path);
    if (writer->to_host && strcmp(name, ".git") == 0 && entry_exists(writer->folder, name))
        return 1;
    if (S_ISDIR(entry->mode))
        return write_folder(writer, name, mode);
    int result = writer->in_place && S_ISREG(entry->mode) ? open_in_place(writer, name, mode)
                                                          : open_draft(writer, entry, mode);
    if (result < 0)
        drop_draft(writer);
    return result;
}

int tree_write_data(struct tree_writer *writer, uint64_t offset, const char *data, size_t size)
{
    if (writer->file < 0)
        return fail(EINVAL, "data must follow the path of a file");
    for (ssize_t written; size > 0; data += written, offset += written, size -= written) {
        if ((written = pwrite(writer->file, data, size, (off_t)offset)) < 0) {
            int result = cannot_write(writer);

            drop_draft(writer);
            return result;
        }
    }
    return 0;
}

int tree_write_end(struct tree_writer *writer)
{
    TRY(commit(writer));
    for (const struct late_mode *late = writer->late_modes; late; late = late->next)
        if (fchmodat(writer->top, late->path + (*late->path == '/'), late->mode, 0) < 0)
            return fail_errno("cannot set the mode of %s%s", writer->prefix, late->path);
    return 0;
}

void tree_writer_close(struct tree_writer *writer)
{
    drop_draft(writer);
    free(TAKE(writer->path));
    for (struct late_mode *late; (late = writer->late_modes); free(late))
        writer->late_modes = late->next;
}
