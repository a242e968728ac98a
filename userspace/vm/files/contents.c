/* Requests that open a file or folder, or use one that is open. */
#include <sys/param.h>
#include <sys/uio.h>

#include "base/fd.h"
#include "vm/files/operations.h"

#define KEPT_FLAGS (O_ACCMODE | O_TRUNC)
#define ADDED_FLAGS (O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
#define COPY_MOST (16 << 20) /* at a time, since other requests wait */

static int give_handle(struct file_server *server, struct file_node *node, int opened,
                       struct fuse_open_out *out)
{
    SCOPED_FD fd = opened;

    while (server->opened.count <= (size_t)fd)
        TRY(VEC_PUSH(&server->nodes.arena, &server->opened, NULL));
    server->opened.at[fd] = node;
    node->opened++;
    out->fh = fd_take(&fd);
    out->open_flags = FOPEN_NOFLUSH | (node->settled ? FOPEN_KEEP_CACHE : 0);
    return 0;
}

int serve_open(struct fuse_request *request)
{
    const struct fuse_open_in *in = request->in;

    if (!S_ISREG(request->node->type) && !S_ISDIR(request->node->type))
        return -ENXIO;
    int fd = open(request->path, (int)(in->flags & KEPT_FLAGS) | ADDED_FLAGS);
    TRY(or_errno(fd));
    TRY(give_handle(request->server, request->node, fd, request->out));
    return sizeof(struct fuse_open_out);
}

/*
 * With no name it makes a file that has none. If the host has made that name meanwhile, the guest
 * is told to look again, so that what is opened here is always a new regular file.
 */
int serve_create(struct fuse_request *request)
{
    const struct fuse_create_in *in = request->in;
    struct file_server *server = request->server;
    struct fuse_entry_out *entry = request->out;
    const char *name = request->texts[0];
    int how = name ? O_CREAT | O_EXCL : O_TMPFILE | (int)(in->flags & O_EXCL);
    SCOPED_FD fd = openat(request->node->fd, name ?: ".",
                          (int)(in->flags & O_ACCMODE) | how | ADDED_FLAGS, in->mode & 07777);
    struct file_node *node;
    char path[16];

    if (fd < 0)
        return errno == EEXIST && !(in->flags & O_EXCL) ? -ESTALE : negative_errno();
    snprintf(path, sizeof(path), "%d", fd);
    int place = open(path, O_PATH | O_CLOEXEC);
    TRY(or_errno(place));
    TRY(file_node_enter(&server->nodes, request->node, name, place, entry));
    TRY(file_node_get(&server->nodes, entry->nodeid, &node));
    TRY(give_handle(server, node, fd_take(&fd), (struct fuse_open_out *)(entry + 1)));
    return sizeof(*entry) + sizeof(struct fuse_open_out);
}

int serve_release(struct fuse_request *request)
{
    struct file_node *node = TAKE(request->server->opened.at[request->handle]);

    close(request->handle);
    node->opened--;
    file_node_forget(&request->server->nodes, node->id, 0);
    return 0;
}

int serve_read(struct fuse_request *request)
{
    const struct fuse_read_in *in = request->in;

    return or_errno(
        pread(request->handle, request->out, MIN(in->size, MUX_PAYLOAD_MAX), (off_t)in->offset));
}

/* The host may append too, so the end is not where the guest thinks. A mapping never appends. */
int serve_write(struct fuse_request *request)
{
    const struct fuse_write_in *in = request->in;
    bool appends = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
    struct iovec data = {(void *)request->data.data, request->data.size};
    ssize_t size = pwritev2(request->handle, &data, 1, (off_t)in->offset, appends ? RWF_APPEND : 0);

    TRY(or_errno(size));
    ((struct fuse_write_out *)request->out)->size = size;
    return sizeof(struct fuse_write_out);
}

int serve_readdir(struct fuse_request *request)
{
    const struct fuse_read_in *in = request->in;
    const struct file_node *folder = request->server->opened.at[request->handle];
    _Alignas(struct dirent64) char listing[32768];
    size_t room = MIN(in->size, sizeof(listing)), used = 0;

    TRY(lseek(request->handle, (off_t)in->offset, SEEK_SET) < 0 ? negative_errno() : 0);
    ssize_t size = getdents64(request->handle, listing, room);
    TRY(or_errno(size));
    for (ssize_t at = 0; at < size;) {
        const struct dirent64 *found = (const void *)(listing + at);
        struct fuse_dirent entry = {
            file_nodes_number(&request->server->nodes, folder->device, found->d_ino), found->d_off,
            strlen(found->d_name), found->d_type};
        size_t length = FUSE_DIRENT_SIZE(&entry);

        if (used + length > room)
            break;
        char *out = memset((char *)request->out + used, 0, length);
        memcpy(mempcpy(out, &entry, FUSE_NAME_OFFSET), found->d_name, entry.namelen);
        used += length;
        at += found->d_reclen;
    }
    return (int)used;
}

int serve_fsync(struct fuse_request *request)
{
    const struct fuse_fsync_in *in = request->in;

    return or_errno((in->fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync : fsync)(request->handle));
}

int serve_fallocate(struct fuse_request *request)
{
    const struct fuse_fallocate_in *in = request->in;

    return or_errno(
        fallocate(request->handle, (int)in->mode, (off_t)in->offset, (off_t)in->length));
}

int serve_lseek(struct fuse_request *request)
{
    const struct fuse_lseek_in *in = request->in;
    off_t offset = lseek(request->handle, (off_t)in->offset, (int)in->whence);

    if (offset < 0)
        return negative_errno();
    ((struct fuse_lseek_out *)request->out)->offset = offset;
    return sizeof(struct fuse_lseek_out);
}

int serve_copy_file_range(struct fuse_request *request)
{
    const struct fuse_copy_file_range_in *in = request->in;
    int target = file_handle(request->server, in->fh_out);
    off_t from = (off_t)in->off_in, to = (off_t)in->off_out;

    TRY(target);
    ssize_t size = copy_file_range(request->handle, &from, target, &to, MIN(in->len, COPY_MOST), 0);
    TRY(or_errno(size));
    ((struct fuse_write_out *)request->out)->size = size;
    return sizeof(struct fuse_write_out);
}
