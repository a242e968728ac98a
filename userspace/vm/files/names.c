/* Requests that find, make or remove a name. */
#include <limits.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "vm/files/operations.h"

#define ABSENT_SECONDS 60

static int enter(struct fuse_request *request)
{
    int fd = openat(request->node->fd, request->texts[0], O_PATH | O_NOFOLLOW | O_CLOEXEC);

    TRY(or_errno(fd));
    TRY(file_node_enter(&request->server->nodes, request->node, request->texts[0], fd,
                        request->out));
    return sizeof(struct fuse_entry_out);
}

/* In a masked folder the guest gets no further than this, so its own programs report nothing. */
static void report_unreachable(const struct fuse_request *request)
{
    char path[PATH_MAX], *start = path + sizeof(path);
    const char *name = request->texts[0];

    for (const struct file_node *folder = request->node; folder; folder = folder->parent) {
        size_t length = strlen(name);

        if (length >= (size_t)(start - path))
            return;
        start = memmove(start - length, name, length); // NOLINT: it is sent with its size
        *--start = '/';
        name = folder->name;
    }
    send(request->server->notices, start, path + sizeof(path) - start, MSG_DONTWAIT | MSG_NOSIGNAL);
}

int serve_lookup(struct fuse_request *request)
{
    int result = enter(request);

    if (result == -EACCES)
        report_unreachable(request);
    if (result != -ENOENT || !request->node->settled)
        return result;
    ((struct fuse_entry_out *)request->out)->entry_valid = ABSENT_SECONDS;
    return sizeof(struct fuse_entry_out);
}

int serve_mknod(struct fuse_request *request)
{
    const struct fuse_mknod_in *in = request->in;

    TRY(or_errno(mknodat(request->node->fd, request->texts[0], in->mode, in->rdev)));
    return enter(request);
}

int serve_mkdir(struct fuse_request *request)
{
    const struct fuse_mkdir_in *in = request->in;

    TRY(or_errno(mkdirat(request->node->fd, request->texts[0], in->mode)));
    return enter(request);
}

int serve_symlink(struct fuse_request *request)
{
    TRY(or_errno(symlinkat(request->texts[1], request->node->fd, request->texts[0])));
    return enter(request);
}

int serve_link(struct fuse_request *request)
{
    const struct fuse_link_in *in = request->in;
    struct file_node *old;
    char path[16];

    TRY(file_node_get(&request->server->nodes, in->oldnodeid, &old));
    snprintf(path, sizeof(path), "%d", old->fd);
    TRY(or_errno(linkat(AT_FDCWD, path, request->node->fd, request->texts[0], AT_SYMLINK_FOLLOW)));
    return enter(request);
}

int serve_unlink(struct fuse_request *request)
{
    return or_errno(unlinkat(request->node->fd, request->texts[0], 0));
}

int serve_rmdir(struct fuse_request *request)
{
    return or_errno(unlinkat(request->node->fd, request->texts[0], AT_REMOVEDIR));
}

static int move(struct fuse_request *request, uint64_t folder, unsigned flags)
{
    struct file_nodes *nodes = &request->server->nodes;
    struct file_node *from = request->node, *to;

    TRY(file_node_get(nodes, folder, &to));
    TRY(or_errno(renameat2(from->fd, request->texts[0], to->fd, request->texts[1], flags)));
    /* A guest may have forgotten the old folder, which only the moved file then keeps. */
    from->lookups++;
    file_node_moved(nodes, to, request->texts[1]);
    if (flags & RENAME_EXCHANGE)
        file_node_moved(nodes, from, request->texts[0]);
    file_node_forget(nodes, from->id, 1);
    return 0;
}

int serve_rename(struct fuse_request *request)
{
    return move(request, ((const struct fuse_rename_in *)request->in)->newdir, 0);
}

int serve_rename2(struct fuse_request *request)
{
    const struct fuse_rename2_in *in = request->in;

    return move(request, in->newdir, in->flags);
}

int serve_readlink(struct fuse_request *request)
{
    return or_errno(readlinkat(request->node->fd, "", request->out, PATH_MAX - 1));
}
