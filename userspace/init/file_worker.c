#include "init/file_worker.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "init/channel.h"
#include "init/file_watch.h"

#define REPORTED_BYTES (1 << 20)
#define BYTES_PER_ENTRY 4096 /* about what the kernel takes for a file, beside its data */

struct file_worker {
    int client, supervisor, root;
    uint64_t budget; /* holes and hard links let a small workspace hold much */
    uint32_t flags;
    size_t unreported;
    char path[PATH_MAX]; /* as it was asked for, in its plainest spelling */
    char real[PATH_MAX]; /* where that leads */
};

static int tell(int stream, struct frame frame)
{
    return channel_send(stream, &frame) < 0 ? fail(EPIPE, "the caller has gone") : 0;
}

static int ask(const struct file_worker *worker, struct frame question)
{
    SCOPED(frame_release) struct frame answer = {0};

    TRY(tell(worker->supervisor, question));
    TRY(channel_receive(worker->supervisor, &answer));
    return frame_result(&answer);
}

/* The part of a path that does not exist yet stays as it is. */
static int resolve(char *path, char real[PATH_MAX], bool with_last)
{
    char *slash = strrchr(path, '/'), byte;

    if ((with_last || !slash[1]) && realpath(path, real))
        return 0;
    if (with_last && (errno != ENOENT || readlink(path, &byte, 1) >= 0))
        return fail(errno == EINVAL ? ENOENT : errno, "cannot follow %s: %s", path,
                    strerror(errno));
    *real = *slash = '\0';
    int result = *path ? resolve(path, real, true) : 0;
    *slash = '/';
    TRY(result);
    size_t used = strcmp(real, "/") ? strlen(real) : 0;
    if (used + strlen(slash) >= PATH_MAX)
        return fail(ENAMETOOLONG, "%s leads to a path that is too long", path);
    stpcpy(real + used, slash);
    return 0;
}

/*
 * A copy follows no symlink in /workspace, where a task lays them. Elsewhere they are the system's,
 * as /bin is.
 */
static int locate(struct file_worker *worker, const char *text, bool with_last)
{
    char *end = stpcpy(worker->path, "/") - 1;

    for (size_t length; (length = path_next(&text)); text += length) {
        if (length == 2 && strncmp(text, "..", 2) == 0)
            return fail(EINVAL, "a path may not hold '..'");
        if (end + length + 2 > worker->path + PATH_MAX)
            return fail(ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
        if (length != 1 || *text != '.')
            end += sprintf(end, "/%.*s", (int)length, text);
    }
    if (worker->flags & FILE_FOLLOW || !path_within(worker->path, WORKSPACE))
        return resolve(worker->path, worker->real, with_last);
    stpcpy(worker->real, worker->path);
    return 0;
}

static int send_entry(const struct file_worker *worker, const struct tree_entry *entry)
{
    SCOPED(frame_release) struct frame frame = {0};

    TRY(entry_pack(entry, &frame));
    return tell(worker->client, frame);
}

/* Fails with why an entry's content cannot be sent. */
static int check_entry(struct file_worker *worker, const struct tree_entry *entry, int error)
{
    char real[2 * PATH_MAX];

    if (worker->flags & FILE_NAMES)
        return error;
    snprintf(real, sizeof(real), "%s%s", worker->real, entry->path + strlen(worker->path));
    if (error != -ENOENT)
        TRY(ask(worker, frame_of_text(FRAME_MAY_READ, 0, real)));
    TRY(error);
    if (!tree_carries(entry->mode, worker->flags & FILE_LINKS))
        return fail(EINVAL, "it is neither a regular file nor a folder");
    if (!path_within(real, WORKSPACE))
        return 0;
    if (entry->size > worker->budget)
        return fail(ENOSPC, "the files are larger than limits.disk");
    worker->budget -= entry->size;
    return 0;
}

static int on_entry(void *context, const struct tree_entry *entry, int error)
{
    struct file_worker *worker = context;
    int result = check_entry(worker, entry, error);
    struct tree_entry sent = *entry;

    if (result < 0 && strcmp(entry->path, worker->path) == 0) {
        if (S_ISLNK(entry->mode) && result == -EINVAL)
            return fail(EINVAL, "%s is a symlink", entry->path);
        if (!entry->mode || result == -EACCES)
            return result;
    }
    sent.skipped = result < 0 ? error_message() : "";
    TRY(send_entry(worker, &sent));
    return result < 0;
}

static int on_data(void *context, uint64_t offset, const char *data, size_t size)
{
    const struct file_worker *worker = context;

    (void)offset;
    return tell(worker->client,
                (struct frame){.type = FRAME_DATA, .size = size, .bytes = (char *)data});
}

static int get(struct file_worker *worker, const struct frame *request)
{
    static struct tree_reader reader = {.on_entry = on_entry};

    TRY(locate(worker, request->bytes, !(worker->flags & FILE_LINKS)));
    SCOPED_FD folder = tree_open_parent(worker->root, "", worker->real, false);
    TRY(folder);
    reader.context = worker;
    reader.on_data = worker->flags & FILE_NAMES ? NULL : on_data;
    reader.depth = worker->flags & FILE_NAMES ? request->id : TREE_DEPTH_MAX;
    stpcpy(reader.path, worker->path);
    return tree_read(&reader, folder, worker->real[1] ? path_name(worker->real) : ".");
}

/* What a caller copies in is not the task's own use of memory, so the supervisor is told. */
static int count_bytes(struct file_worker *worker, size_t size)
{
    if ((worker->unreported += size) < REPORTED_BYTES)
        return 0;
    struct frame report = {.type = FRAME_WROTE, .value = (int32_t)worker->unreported};
    worker->unreported = 0;
    return ask(worker, report);
}

static int put_entry(struct file_worker *worker, struct tree_writer *writer,
                     const struct frame *frame)
{
    struct tree_entry entry;

    TRY(entry_unpack(frame, &entry));
    TRY(locate(worker, entry.path,
               S_ISDIR(entry.mode) || (writer->in_place && S_ISREG(entry.mode))));
    if (!S_ISDIR(entry.mode) && (!worker->real[1] || strcmp(worker->real, WORKSPACE) == 0))
        return fail(EISDIR, "a file needs a name in %s", worker->real);
    TRY(ask(worker, frame_of_text(FRAME_MAY_WRITE, 0, worker->real)));
    TRY(count_bytes(worker, BYTES_PER_ENTRY));
    entry.path = worker->real;
    return tree_write_entry(writer, &entry);
}

static int put_all(struct file_worker *worker, struct tree_writer *writer)
{
    for (uint64_t offset = 0;;) {
        SCOPED(frame_release) struct frame frame = {0};

        TRY(channel_receive(worker->client, &frame));
        if (frame.type == FRAME_DONE)
            return tree_write_end(writer);
        if (frame.type == FRAME_DATA)
            TRY(count_bytes(worker, frame.size)
                    ?: tree_write_data(writer, offset, frame.bytes, frame.size));
        else
            TRY(put_entry(worker, writer, &frame));
        offset = frame.type == FRAME_DATA ? offset + frame.size : 0;
    }
}

static int put(struct file_worker *worker)
{
    SCOPED(tree_writer_close)
    struct tree_writer writer =
        TREE_WRITER(.top = worker->root, .prefix = "", .in_place = worker->flags & FILE_FOLLOW);
    int result = put_all(worker, &writer);

    if (result == -ENOSPC && path_within(worker->real, WORKSPACE))
        return fail(ENOSPC, "the files are larger than limits.disk");
    return result;
}

/* Neither of these follows a symlink at the end of its path. */
static int locate_to_change(struct file_worker *worker, const char *path)
{
    TRY(locate(worker, path, false));
    if (!worker->real[1] || strcmp(worker->real, WORKSPACE) == 0)
        return fail(EINVAL, "%s itself has to stay; name something in it", worker->real);
    return ask(worker, frame_of_text(FRAME_MAY_WRITE, 0, worker->real));
}

static int rename_path(struct file_worker *worker, const struct frame *request)
{
    size_t length = strlen(request->bytes);
    char from[PATH_MAX];

    if (length == request->size)
        return fail(EBADMSG, "a rename needs two paths");
    TRY(locate_to_change(worker, request->bytes));
    stpcpy(from, worker->real);
    TRY(locate_to_change(worker, request->bytes + length + 1));
    if (rename(from, worker->real) == 0)
        return 0;
    if (errno == EXDEV)
        return fail(EXDEV, "%s and %s are on different mounts; copy it, and remove the first", from,
                    worker->real);
    return fail_errno("cannot rename %s to %s", from, worker->real);
}

static int remove_entry(int folder, const char *name, unsigned depth)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR && errno != EPERM)
        return fail_errno("cannot remove %s", name);
    SCOPED_DIR *dir = depth > 0 ? dir_open(folder, name) : NULL;
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        TRY(remove_entry(dirfd(dir), entry->d_name, depth - 1));
    return unlinkat(folder, name, AT_REMOVEDIR) < 0 ? fail_errno("cannot remove %s", name) : 0;
}

static int remove_path(struct file_worker *worker, const struct frame *request)
{
    TRY(locate_to_change(worker, request->bytes));
    if (!entry_exists(AT_FDCWD, worker->real))
        return fail_errno("cannot remove %s", worker->path);
    return remove_entry(AT_FDCWD, worker->real,
                        worker->flags & FILE_RECURSIVE ? TREE_DEPTH_MAX : 0);
}

static int watch(struct file_worker *worker, const struct frame *request)
{
    TRY(locate(worker, request->bytes, true));
    TRY(ask(worker, frame_of_text(FRAME_MAY_READ, 0, worker->real)));
    return file_watch(worker->client, worker->path, worker->real, worker->flags & FILE_RECURSIVE);
}

static int serve(struct file_worker *worker)
{
    SCOPED(frame_release) struct frame request = {0};

    TRY(channel_receive(worker->client, &request));
    TRY(tell(worker->supervisor, request));
    worker->flags = request.value;
    if ((worker->root = open("/", O_PATH | O_CLOEXEC)) < 0)
        return fail_errno("cannot open the sandbox's root");
    switch (request.type) {
    case FRAME_GET:
        return get(worker, &request);
    case FRAME_PUT:
        return put(worker);
    case FRAME_RENAME:
        return rename_path(worker, &request);
    case FRAME_REMOVE:
        return remove_path(worker, &request);
    case FRAME_WATCH:
        return watch(worker, &request);
    default:
        return fail(ENOSYS, "the sandbox does not know that request");
    }
}

void file_worker_serve(int client, int supervisor, uint64_t budget)
{
    struct file_worker worker = {.client = client, .supervisor = supervisor, .budget = budget};

    struct frame result = frame_of_result(serve(&worker));

    channel_send(supervisor, &result);
    channel_send(client, &result);
}
