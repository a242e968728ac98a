#include "vm/files/server.h"

#include <sys/fsuid.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/text.h"
#include "vm/files/operations.h"

#define ZEROED 256

/*
 * After its struct a request has `texts`: an "n" for the name of an entry, and a "t" for any other.
 * With null it has none, and names no node: its struct starts with a handle.
 */
static const struct {
    file_operation *serve;
    size_t size;
    const char *texts;
} operations[] = {
    [FUSE_LOOKUP] = {serve_lookup, 0, "n"},
    [FUSE_MKNOD] = {serve_mknod, sizeof(struct fuse_mknod_in), "n"},
    [FUSE_MKDIR] = {serve_mkdir, sizeof(struct fuse_mkdir_in), "n"},
    [FUSE_SYMLINK] = {serve_symlink, 0, "nt"},
    [FUSE_LINK] = {serve_link, sizeof(struct fuse_link_in), "n"},
    [FUSE_UNLINK] = {serve_unlink, 0, "n"},
    [FUSE_RMDIR] = {serve_rmdir, 0, "n"},
    [FUSE_RENAME] = {serve_rename, sizeof(struct fuse_rename_in), "nn"},
    [FUSE_RENAME2] = {serve_rename2, sizeof(struct fuse_rename2_in), "nn"},
    [FUSE_READLINK] = {serve_readlink, 0, ""},
    [FUSE_GETATTR] = {serve_getattr, sizeof(struct fuse_getattr_in), ""},
    [FUSE_SETATTR] = {serve_setattr, sizeof(struct fuse_setattr_in), ""},
    [FUSE_ACCESS] = {serve_access, sizeof(struct fuse_access_in), ""},
    [FUSE_STATFS] = {serve_statfs, 0, ""},
    [FUSE_GETXATTR] = {serve_getxattr, sizeof(struct fuse_getxattr_in), "t"},
    [FUSE_LISTXATTR] = {serve_listxattr, sizeof(struct fuse_getxattr_in), ""},
    [FUSE_SETXATTR] = {serve_setxattr, FUSE_COMPAT_SETXATTR_IN_SIZE, "t"},
    [FUSE_REMOVEXATTR] = {serve_removexattr, 0, "t"},
    [FUSE_OPEN] = {serve_open, sizeof(struct fuse_open_in), ""},
    [FUSE_OPENDIR] = {serve_open, sizeof(struct fuse_open_in), ""},
    [FUSE_CREATE] = {serve_create, sizeof(struct fuse_create_in), "n"},
    [FUSE_TMPFILE] = {serve_create, sizeof(struct fuse_create_in), ""},
    [FUSE_RELEASE] = {serve_release, sizeof(struct fuse_release_in), NULL},
    [FUSE_RELEASEDIR] = {serve_release, sizeof(struct fuse_release_in), NULL},
    [FUSE_READ] = {serve_read, sizeof(struct fuse_read_in), NULL},
    [FUSE_WRITE] = {serve_write, sizeof(struct fuse_write_in), NULL},
    [FUSE_READDIR] = {serve_readdir, sizeof(struct fuse_read_in), NULL},
    [FUSE_FSYNC] = {serve_fsync, sizeof(struct fuse_fsync_in), NULL},
    [FUSE_FSYNCDIR] = {serve_fsync, sizeof(struct fuse_fsync_in), NULL},
    [FUSE_FALLOCATE] = {serve_fallocate, sizeof(struct fuse_fallocate_in), NULL},
    [FUSE_LSEEK] = {serve_lseek, sizeof(struct fuse_lseek_in), NULL},
    [FUSE_COPY_FILE_RANGE] = {serve_copy_file_range, sizeof(struct fuse_copy_file_range_in), NULL},
};

static bool is_name(const char *text)
{
    return *text && !strchr(text, '/') && !text_is(text, ".") && !text_is(text, "..");
}

static int take_apart(const struct fuse_in_header *head, struct blob body,
                      struct fuse_request *request)
{
    size_t size = operations[head->opcode].size;
    const char *kinds = operations[head->opcode].texts;

    if (body.size < size)
        return -EINVAL;
    request->in = body.data;
    request->data = (struct blob){body.data + size, body.size - size};
    if (!kinds)
        return request->handle = file_handle(request->server, *(const uint64_t *)request->in);
    for (size_t i = 0; kinds[i]; i++)
        if (!(request->texts[i] = blob_next_string(&request->data)) ||
            (kinds[i] == 'n' && !is_name(request->texts[i])))
            return -EINVAL;
    TRY(file_node_get(&request->server->nodes, head->nodeid, &request->node));
    snprintf(request->path, sizeof(request->path), "%d", request->node->fd);
    return 0;
}

/* The guest's word is taken for who asks, since its root could become any of those users. */
static int dispatch(const struct fuse_in_header *head, struct blob body,
                    struct fuse_request *request)
{
    if (head->opcode >= COUNT(operations) || !operations[head->opcode].serve)
        return -ENOSYS;
    TRY(take_apart(head, body, request));
    bool acts = request->server->has_users && request->node && (head->uid || head->gid);
    if (acts) {
        setfsgid(head->gid);
        setfsuid(head->uid);
    }
    int result = operations[head->opcode].serve(request);
    if (acts) {
        setfsuid(0);
        setfsgid(0);
    }
    return result;
}

static void forget(struct file_nodes *nodes, const struct fuse_in_header *head, struct blob body)
{
    const size_t start = sizeof(struct fuse_batch_forget_in);
    struct fuse_forget_one one;

    if (head->opcode == FUSE_FORGET && body.size >= sizeof(struct fuse_forget_in))
        file_node_forget(nodes, head->nodeid, ((const struct fuse_forget_in *)body.data)->nlookup);
    for (size_t at = start; head->opcode == FUSE_BATCH_FORGET && at + sizeof(one) <= body.size;
         at += sizeof(one)) {
        memcpy(&one, body.data + at, sizeof(one));
        file_node_forget(nodes, one.nodeid, one.nlookup);
    }
}

size_t file_server_answer(struct file_server *server, struct blob request, void *answer)
{
    const struct fuse_in_header *head = (const void *)request.data;
    struct fuse_out_header *out = answer;

    if (request.size < sizeof(*head))
        return 0;
    struct blob body = {request.data + sizeof(*head), request.size - sizeof(*head)};
    if (head->opcode == FUSE_FORGET || head->opcode == FUSE_BATCH_FORGET) {
        forget(&server->nodes, head, body);
        return 0;
    }
    file_nodes_trim(&server->nodes);
    int result = dispatch(
        head, body, &(struct fuse_request){.server = server, .out = memset(out + 1, 0, ZEROED)});
    *out = (struct fuse_out_header){sizeof(*out) + MAX(result, 0), MIN(result, 0), head->unique};
    return out->len;
}

int file_server_open(struct file_server *server, int root, int notices, char *const *settled)
{
    *server = (struct file_server){.notices = notices, .has_users = geteuid() == 0};
    return file_nodes_open(&server->nodes, root, settled);
}

void file_server_close(struct file_server *server)
{
    VEC_EACH (node, &server->opened)
        if (*node)
            close((int)(node - server->opened.at));
    file_nodes_close(&server->nodes);
}

int file_server_run(int requests, int notices, int proc, char *const *settled)
{
    static uint64_t request[MUX_MESSAGE_MAX / 8], answer[MUX_MESSAGE_MAX / 8];
    SCOPED(file_server_close) struct file_server server = {0};

    umask(0);
    if (fchdir(proc) < 0 || chdir("self/fd") < 0 || close(proc) < 0)
        return negative_errno();
    TRY(file_server_open(&server, open("/", O_PATH | O_CLOEXEC), notices, settled));
    for (ssize_t size; (size = recv(requests, request, sizeof(request), 0)) > 0;) {
        size_t length = file_server_answer(&server, (struct blob){(char *)request, size}, answer);

        if (length && send(requests, answer, length, MSG_NOSIGNAL) < 0)
            return negative_errno();
    }
    return 0;
}
