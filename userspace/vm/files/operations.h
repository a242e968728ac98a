/* What the file server does for each request, once server.c has taken it apart. */
#pragma once

#include <stdio.h>

#include "vm/files/server.h"

struct fuse_request {
    struct file_server *server;
    struct file_node *node; /* with its descriptor */
    char path[16];          /* of that descriptor */
    int handle;             /* the open file or folder that it names */
    const void *in;         /* the operation's own struct */
    const char *texts[2];
    struct blob data; /* what follows those */
    void *out;        /* has room for MUX_PAYLOAD_MAX, and is zeroed as far as any struct goes */
};

/* Each returns the size of its answer, or a negative errno. */
typedef int file_operation(struct fuse_request *request);

/* names.c */
file_operation serve_lookup, serve_mknod, serve_mkdir, serve_symlink, serve_link, serve_unlink,
    serve_rmdir, serve_rename, serve_rename2, serve_readlink;

/* attributes.c */
file_operation serve_getattr, serve_setattr, serve_access, serve_statfs, serve_getxattr,
    serve_listxattr, serve_setxattr, serve_removexattr;

/* contents.c */
file_operation serve_open, serve_create, serve_release, serve_read, serve_write, serve_readdir,
    serve_fsync, serve_fallocate, serve_lseek, serve_copy_file_range;

static inline int file_handle(const struct file_server *server, uint64_t handle)
{
    return handle < server->opened.count && server->opened.at[handle] ? (int)handle : -EBADF;
}

/* For what a system call has returned. */
static inline int or_errno(long result)
{
    return result < 0 ? negative_errno() : (int)result;
}
