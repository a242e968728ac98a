/* Requests about a file's attributes. */
#include <sys/param.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>

#include "base/fd.h"
#include "vm/files/operations.h"

int serve_getattr(struct fuse_request *request)
{
    TRY(file_node_describe(&request->server->nodes, request->node, request->out));
    return sizeof(struct fuse_attr_out);
}

static struct timespec time_of(bool given, bool now, uint64_t seconds, uint32_t nanoseconds)
{
    return (struct timespec){(time_t)seconds, now ? UTIME_NOW : given ? nanoseconds : UTIME_OMIT};
}

/*
 * The filter refuses any mode with the setgid bit, though a folder that has it may keep it. Setting
 * the plainest access list changes the rest of the mode, and can never add that bit.
 */
static int change_mode(const struct fuse_request *request, mode_t mode)
{
    const struct {
        struct posix_acl_xattr_header head;
        struct posix_acl_xattr_entry entries[3];
    } list = {{POSIX_ACL_XATTR_VERSION},
              {{ACL_USER_OBJ, mode >> 6 & 7, 0},
               {ACL_GROUP_OBJ, mode >> 3 & 7, 0},
               {ACL_OTHER, mode & 7, 0}}};
    struct stat status;

    if (mode & S_ISGID && fstat(request->node->fd, &status) == 0 && S_ISDIR(status.st_mode) &&
        !((status.st_mode ^ mode) & 07000) &&
        getxattr(request->path, XATTR_NAME_POSIX_ACL_ACCESS, NULL, 0) < 0 && errno == ENODATA)
        return or_errno(
            setxattr(request->path, XATTR_NAME_POSIX_ACL_ACCESS, &list, sizeof(list), 0));
    return or_errno(chmod(request->path, mode));
}

/* A file that is open for writing can be cut whatever its mode. */
static int resize(const struct fuse_request *request, const struct fuse_setattr_in *in)
{
    if (!(in->valid & FATTR_FH))
        return or_errno(truncate(request->path, (off_t)in->size));
    int handle = file_handle(request->server, in->fh);
    return handle < 0 ? handle : or_errno(ftruncate(handle, (off_t)in->size));
}

int serve_setattr(struct fuse_request *request)
{
    const struct fuse_setattr_in *in = request->in;
    uint32_t valid = in->valid;
    const struct timespec times[] = {
        time_of(valid & FATTR_ATIME, valid & FATTR_ATIME_NOW, in->atime, in->atimensec),
        time_of(valid & FATTR_MTIME, valid & FATTR_MTIME_NOW, in->mtime, in->mtimensec)};

    if (valid & (FATTR_UID | FATTR_GID))
        TRY(or_errno(fchownat(request->node->fd, "", valid & FATTR_UID ? in->uid : (uid_t)-1,
                              valid & FATTR_GID ? in->gid : (gid_t)-1, AT_EMPTY_PATH)));
    if (valid & FATTR_MODE)
        TRY(change_mode(request, in->mode & 07777));
    /* That sets the times too. */
    if (valid & FATTR_SIZE)
        TRY(resize(request, in));
    else if (valid & (FATTR_ATIME | FATTR_MTIME))
        TRY(or_errno(utimensat(AT_FDCWD, request->path, times, 0)));
    return serve_getattr(request);
}

int serve_access(struct fuse_request *request)
{
    const struct fuse_access_in *in = request->in;

    return or_errno(faccessat(AT_FDCWD, request->path, (int)in->mask, AT_EACCESS));
}

int serve_statfs(struct fuse_request *request)
{
    struct fuse_statfs_out *out = request->out;
    struct statfs status;

    TRY(or_errno(fstatfs(request->node->fd, &status)));
    out->st = (struct fuse_kstatfs){.blocks = status.f_blocks,
                                    .bfree = status.f_bfree,
                                    .bavail = status.f_bavail,
                                    .files = status.f_files,
                                    .ffree = status.f_ffree,
                                    .bsize = status.f_bsize,
                                    .namelen = status.f_namelen,
                                    .frsize = status.f_frsize};
    return sizeof(*out);
}

static size_t room_of(const struct fuse_request *request)
{
    return MIN(((const struct fuse_getxattr_in *)request->in)->size, MUX_PAYLOAD_MAX);
}

/* With no room, it asks only for the size. */
static int answer_with(struct fuse_request *request, ssize_t size)
{
    if (size < 0 || room_of(request))
        return or_errno(size);
    ((struct fuse_getxattr_out *)request->out)->size = size;
    return sizeof(struct fuse_getxattr_out);
}

int serve_getxattr(struct fuse_request *request)
{
    return answer_with(request,
                       getxattr(request->path, request->texts[0], request->out, room_of(request)));
}

int serve_listxattr(struct fuse_request *request)
{
    return answer_with(request, listxattr(request->path, request->out, room_of(request)));
}

int serve_setxattr(struct fuse_request *request)
{
    const uint32_t *size_and_flags = request->in;

    return or_errno(setxattr(request->path, request->texts[0], request->data.data,
                             request->data.size, (int)size_and_flags[1]));
}

int serve_removexattr(struct fuse_request *request)
{
    return or_errno(removexattr(request->path, request->texts[0]));
}
