#include "vm/files/nodes.h"

#include <linux/magic.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/text.h"
#include "tables.h"

#define NODES_MAX (1 << 21)
#define DEVICES_MAX 4096
#define DEPTH_MAX 4096
#define OPEN_MOST 2048

/*
 * How long the guest may trust what it has learnt. The host may change a grant at any time, so
 * there each path is looked up anew, but for its folders.
 */
#define SETTLED_SECONDS 60
#define SHARED_FOLDER_NANOSECONDS 100000000
#define SHARED_NANOSECONDS 10000000

static int look(int folder, const char *name, struct statx *out)
{
    if (statx(folder, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_MNT_ID,
              out) < 0)
        return negative_errno();
    return 0;
}

static uint64_t device_of(const struct statx *status)
{
    return makedev(status->stx_dev_major, status->stx_dev_minor);
}

static bool is_file(const struct file_node *node, const struct statx *status)
{
    return node->inode == status->stx_ino && node->mount == status->stx_mnt_id &&
           node->device == device_of(status) && node->type == (status->stx_mode & S_IFMT);
}

static struct file_node **bucket_of(const struct file_nodes *nodes, uint64_t inode)
{
    return &nodes->buckets[(inode * 0x9e3779b97f4a7c15ULL >> 32) % nodes->bucket_count];
}

static struct file_node *find(const struct file_nodes *nodes, const struct statx *status)
{
    struct file_node *node = *bucket_of(nodes, status->stx_ino);

    while (node && !is_file(node, status))
        node = node->next;
    return node;
}

static void put_in_bucket(const struct file_nodes *nodes, struct file_node *node)
{
    node->next = *bucket_of(nodes, node->inode);
    *bucket_of(nodes, node->inode) = node;
}

static int grow_buckets(struct file_nodes *nodes)
{
    size_t count = 2 * nodes->bucket_count + 1024;
    struct file_node **buckets = calloc(count, sizeof(struct file_node *));

    NEED(buckets);
    free(nodes->buckets);
    nodes->buckets = buckets;
    nodes->bucket_count = count;
    VEC_EACH (node, &nodes->by_id)
        if (*node)
            put_in_bucket(nodes, *node);
    return 0;
}

/* The guest gives its root the generation 0. */
static uint32_t generation_of(const struct file_nodes *nodes, const struct statx *status)
{
    const struct file_node *root = nodes->by_id.at[0];
    bool stands_in = status->stx_attributes & STATX_ATTR_MOUNT_ROOT &&
                     (status->stx_mode == (S_IFREG | BLY_STAND_IN_FILE) ||
                      status->stx_mode == (S_IFDIR | BLY_STAND_IN_FOLDER));

    return root ? (status->stx_mnt_id ^ root->mount) | (stands_in ? BLY_GENERATION_STAND_IN : 0)
                : 0;
}

static int add(struct file_nodes *nodes, const struct statx *status, struct file_node **out)
{
    if (!nodes->free_ids.count) {
        if (nodes->by_id.count == NODES_MAX)
            return -ENFILE;
        TRY(nodes->by_id.count < nodes->bucket_count ? 0 : grow_buckets(nodes));
        TRY(VEC_PUSH(&nodes->arena, &nodes->by_id, NULL));
        TRY(VEC_PUSH(&nodes->arena, &nodes->free_ids, nodes->by_id.count));
    }
    struct file_node *node = *out = malloc(sizeof(*node));
    NEED(node);
    *node = (struct file_node){.id = nodes->free_ids.at[--nodes->free_ids.count],
                               .generation = generation_of(nodes, status),
                               .mount = status->stx_mnt_id,
                               .device = device_of(status),
                               .inode = status->stx_ino,
                               .type = status->stx_mode & S_IFMT,
                               .fd = -1};
    VEC_EACH (mount, &nodes->settled_mounts)
        node->settled |= *mount == node->mount;
    nodes->by_id.at[node->id - 1] = node;
    put_in_bucket(nodes, node);
    return 0;
}

static void close_node(struct file_nodes *nodes, struct file_node *node)
{
    nodes->open_count -= node->fd >= 0;
    fd_close(&node->fd);
}

/* Frees it if nothing needs it, and then its folders in turn. */
static void release(struct file_nodes *nodes, struct file_node *node)
{
    while (node && node->id != FUSE_ROOT_ID && !node->lookups && !node->children && !node->opened) {
        struct file_node *parent = node->parent, **place = bucket_of(nodes, node->inode);

        while (*place != node)
            place = &(*place)->next;
        *place = node->next;
        nodes->by_id.at[node->id - 1] = NULL;
        (void)VEC_PUSH(&nodes->arena, &nodes->free_ids, node->id);
        close_node(nodes, node);
        free(node->name);
        free(node);
        if ((node = parent))
            node->children--;
    }
}

/* Without memory it keeps its old place, where it may later be found to be stale. */
static void place(struct file_nodes *nodes, struct file_node *node, struct file_node *parent,
                  const char *name)
{
    struct file_node *old = node->parent;

    if (node->id == FUSE_ROOT_ID || node == parent || (old == parent && text_is(node->name, name)))
        return;
    char *copy = strdup(name);
    if (!copy)
        return;
    free(node->name);
    node->name = copy;
    node->parent = parent;
    parent->children++;
    if (old)
        old->children--;
    release(nodes, old);
}

/* Told that a file is stale, the guest's kernel looks its path up again. */
static int reopen(struct file_nodes *nodes, struct file_node *node, unsigned depth)
{
    struct statx status;

    if (node->fd >= 0)
        return 0;
    if (!node->parent || depth == DEPTH_MAX)
        return -ESTALE;
    TRY(reopen(nodes, node->parent, depth + 1));
    if (node->fd >= 0)
        return 0;
    SCOPED_FD fd = openat(node->parent->fd, node->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return negative_errno();
    if (fd < 0 || look(fd, "", &status) < 0 || !is_file(node, &status))
        return -ESTALE;
    node->fd = fd_take(&fd);
    nodes->open_count++;
    return 0;
}

static struct file_node *by_id(const struct file_nodes *nodes, uint64_t id)
{
    return id - 1 < nodes->by_id.count ? nodes->by_id.at[id - 1] : NULL;
}

int file_node_get(struct file_nodes *nodes, uint64_t id, struct file_node **out)
{
    return (*out = by_id(nodes, id)) ? reopen(nodes, *out, 0) : -ESTALE;
}

uint64_t file_nodes_number(struct file_nodes *nodes, uint64_t device, uint64_t inode)
{
    uint64_t index = 0;

    while (index < nodes->devices.count && nodes->devices.at[index] != device)
        index++;
    if (index == nodes->devices.count && index < DEVICES_MAX)
        (void)VEC_PUSH(&nodes->arena, &nodes->devices, device);
    /* Programs that know only 53 bits of a number, as JavaScript's do, can still tell them apart.
     */
    return inode ^ index << 40;
}

static struct fuse_attr_out describe(struct file_nodes *nodes, const struct file_node *node,
                                     const struct statx *status)
{
    return (struct fuse_attr_out){
        .attr_valid = node->settled ? SETTLED_SECONDS : 0,
        .attr_valid_nsec = SHARED_NANOSECONDS,
        .attr = {.ino = file_nodes_number(nodes, node->device, status->stx_ino),
                 .size = status->stx_size,
                 .blocks = status->stx_blocks,
                 .atime = status->stx_atime.tv_sec,
                 .mtime = status->stx_mtime.tv_sec,
                 .ctime = status->stx_ctime.tv_sec,
                 .atimensec = status->stx_atime.tv_nsec,
                 .mtimensec = status->stx_mtime.tv_nsec,
                 .ctimensec = status->stx_ctime.tv_nsec,
                 .mode = status->stx_mode,
                 .nlink = status->stx_nlink,
                 .uid = status->stx_uid,
                 .gid = status->stx_gid,
                 .rdev = makedev(status->stx_rdev_major, status->stx_rdev_minor),
                 .blksize = S_ISREG(node->type) ? 65536 : status->stx_blksize}};
}

int file_node_describe(struct file_nodes *nodes, const struct file_node *node,
                       struct fuse_attr_out *out)
{
    struct statx status;

    TRY(look(node->fd, "", &status));
    *out = describe(nodes, node, &status);
    return 0;
}

/* A grant may hold a /proc, which would show the guest this process. */
static bool is_proc(int fd)
{
    struct statfs filesystem;

    return fstatfs(fd, &filesystem) < 0 || filesystem.f_type == PROC_SUPER_MAGIC;
}

int file_node_enter(struct file_nodes *nodes, struct file_node *parent, const char *name, int fd,
                    struct fuse_entry_out *out)
{
    SCOPED_FD own = fd;
    struct statx status;

    TRY(look(own, "", &status));
    if (parent && status.stx_mnt_id != parent->mount && is_proc(own))
        return -EACCES;
    struct file_node *node = find(nodes, &status);
    if (!node)
        TRY(add(nodes, &status, &node));
    close_node(nodes, node);
    node->fd = fd_take(&own);
    nodes->open_count++;
    node->lookups++;
    if (parent && name)
        place(nodes, node, parent, name);

    struct fuse_attr_out known = describe(nodes, node, &status);
    bool settled = node->settled && parent && parent->settled;
    *out = (struct fuse_entry_out){.nodeid = node->id,
                                   .generation = node->generation,
                                   .entry_valid = settled ? SETTLED_SECONDS : 0,
                                   .entry_valid_nsec =
                                       S_ISDIR(node->type) ? SHARED_FOLDER_NANOSECONDS : 0,
                                   .attr_valid = known.attr_valid,
                                   .attr_valid_nsec = known.attr_valid_nsec,
                                   .attr = known.attr};
    return 0;
}

void file_node_moved(struct file_nodes *nodes, struct file_node *parent, const char *name)
{
    struct statx status;
    struct file_node *node = look(parent->fd, name, &status) == 0 ? find(nodes, &status) : NULL;

    if (node)
        place(nodes, node, parent, name);
}

void file_node_forget(struct file_nodes *nodes, uint64_t id, uint64_t count)
{
    struct file_node *node = by_id(nodes, id);

    if (node)
        node->lookups -= MIN(count, node->lookups);
    release(nodes, node);
}

void file_nodes_trim(struct file_nodes *nodes)
{
    struct rlimit limit = {0};

    if (nodes->open_count < nodes->open_most)
        return;
    VEC_EACH (node, &nodes->by_id)
        if (*node && (*node)->parent && !(*node)->opened)
            close_node(nodes, *node);
    getrlimit(RLIMIT_NOFILE, &limit);
    nodes->open_most = nodes->open_count + MIN(limit.rlim_cur / 4, OPEN_MOST);
}

int file_nodes_open(struct file_nodes *nodes, int root, char *const *settled)
{
    SCOPED_FD own = root;
    struct statx status;

    *nodes = (struct file_nodes){0};
    for (; *settled; settled++)
        if (look(own, *settled + 1, &status) == 0)
            TRY(VEC_PUSH(&nodes->arena, &nodes->settled_mounts, status.stx_mnt_id));
    TRY(grow_buckets(nodes));
    return file_node_enter(nodes, NULL, NULL, fd_take(&own), &(struct fuse_entry_out){0});
}

void file_nodes_close(struct file_nodes *nodes)
{
    VEC_EACH (node, &nodes->by_id) {
        if (!*node)
            continue;
        close_node(nodes, *node);
        free((*node)->name);
        free(*node);
    }
    free(nodes->buckets);
    arena_free(&nodes->arena);
}
