#include "enforce/rootfs.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/mount_point.h"

/*
 * What masks are made of. They are unlinked before the root is entered. Those of an inner root lie
 * in the outer one and stay, because a runtime cannot mount a file that has no name.
 */
#define BLANK_FILE ".mask-file"
#define BLANK_FOLDER ".mask-folder"
#define EMPTY_FILE ".empty-file"
#define COVER_FILE ".cover"
#define LAYERS "layers"

#define COPY_BYTES_MAX 16384

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

struct root_builder {
    struct arena *arena;
    const struct late_file *stores;
    int root;
    int bench;       /* where a file can be made for a moment */
    int layers;      /* the overlay, or -1 */
    VEC(int) shells; /* to make read-only once they hold their mount points */
    int blanks;      /* the folder that has them, or -1 */
};

static bool is_device(const struct mount *mount)
{
    return path_within(mount->path, "/dev") && is_system_path(mount->path);
}

static uint64_t attributes_of(const struct mount *mount)
{
    uint64_t attributes = MOUNT_ATTR_NOSUID;

    /* A device is written through a read-only mount too, and its mode then cannot be changed. */
    if (!mount->write || is_device(mount))
        attributes |= MOUNT_ATTR_RDONLY;
    if (!is_device(mount))
        attributes |= MOUNT_ATTR_NODEV;
    return mount->load ? attributes : attributes | MOUNT_ATTR_NOEXEC;
}

/* A copy shares mount events with its source until it is made private. */
static int copy_tree(int source, const char *name, struct mount_attr attributes)
{
    SCOPED_FD tree =
        open_tree(source, name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);

    attributes.propagation = MS_PRIVATE;
    if (tree < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof(attributes)) < 0)
        return fail_errno("cannot copy the mount");
    return fd_take(&tree);
}

int rootfs_open_tree(const struct mount *mount, int idmap)
{
    /* Flags are only ever added, so what the host has made read-only or noexec stays so. */
    struct mount_attr attributes = {.attr_set = attributes_of(mount)};
    SCOPED_FD source = open_exact(AT_FDCWD, mount->source ?: mount->path, O_PATH | O_NOFOLLOW);
    struct stat status;

    TRY(source);
    if (fstat(source, &status) < 0)
        return fail_errno("cannot look at it");
    if ((status.st_mode & S_IFMT) != mount->type)
        return fail(ESTALE, "it was replaced while the sandbox was being made");
    if (idmap >= 0) {
        attributes.attr_set |= MOUNT_ATTR_IDMAP;
        attributes.userns_fd = idmap;
    }
    return copy_tree(source, "", attributes);
}

int *rootfs_trees_new(struct arena *arena, size_t count)
{
    int *trees = arena_alloc(arena, count, sizeof(*trees));

    return trees ? memset(trees, -1, count * sizeof(*trees)) : NULL;
}

void rootfs_trees_close(int *trees, size_t count)
{
    while (count)
        fd_close(&trees[--count]);
}

int rootfs_new_filesystem(const char *type, const char *const *options, uint64_t attributes)
{
    SCOPED_FD context = fsopen(type, FSOPEN_CLOEXEC);
    int result = context;

    for (; result >= 0 && *options; options += 2)
        result = fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, options[0],
                          options[1], 0);
    if (result >= 0)
        result = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    if (result >= 0)
        result = fsmount(context, FSMOUNT_CLOEXEC, attributes);
    return result < 0 ? fail_errno("cannot make a %s filesystem", type) : result;
}

int rootfs_open_bench(void)
{
    SCOPED_FD bench = rootfs_new_filesystem("tmpfs", (const char *[]){"mode", "700", NULL}, INERT);

    TRY(bench);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        move_mount(bench, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot mount in the new namespace");
    return fd_take(&bench);
}

int rootfs_new_scratch(const struct mount *mount)
{
    bool shared = is_shared_scratch(mount->path);
    char size[24], inodes[24];

    snprintf(size, sizeof(size), "%" PRIu64, mount->size);
    /* Empty files take the kernel's memory but none of the size. */
    snprintf(inodes, sizeof(inodes), "%" PRIu64, MAX(mount->size / 2048, 4096));
    return rootfs_new_filesystem(
        "tmpfs",
        (const char *[]){"size", size, "nr_inodes", inodes, "mode", shared ? "1777" : "755", NULL},
        attributes_of(mount) & ~MOUNT_ATTR_RDONLY);
}

int rootfs_new_kernel_folder(const struct mount *mount)
{
    if (mount->kind == MOUNT_PROC)
        return rootfs_new_filesystem("proc", (const char *[]){NULL},
                                     mount->write ? INERT : INERT | MOUNT_ATTR_RDONLY);
    /* All of a host's terminals come out of one allowance. */
    return rootfs_new_filesystem(
        "devpts", (const char *[]){"ptmxmode", "666", "mode", "620", "max", "128", NULL},
        MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
}

/* Takes over a new filesystem, or its error. It is made read-only once it holds its mount points.
 */
static int seal_later(struct root_builder *builder, int made)
{
    SCOPED_FD tree = made;

    TRY(tree);
    int copy = fcntl(tree, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return fail_errno("cannot keep a mount open");
    TRY(VEC_PUSH(builder->arena, &builder->shells, copy));
    return fd_take(&tree);
}

static int new_shell(struct root_builder *builder, uint64_t attributes)
{
    return seal_later(
        builder, rootfs_new_filesystem("tmpfs", (const char *[]){"mode", "755", NULL}, attributes));
}

static int make_blanks(struct root_builder *builder)
{
    if (builder->blanks >= 0)
        return 0;
    builder->blanks = builder->bench;
    if (mknodat(builder->bench, BLANK_FILE, S_IFREG, 0) < 0 ||
        mkdirat(builder->bench, BLANK_FOLDER, 0) < 0 ||
        mknodat(builder->bench, EMPTY_FILE, S_IFREG | BLY_STAND_IN_FILE, 0) < 0)
        return fail_errno("cannot make a mask");
    return 0;
}

/* A folder that is unlinked cannot be listed, so an empty one is a filesystem of its own. */
static int new_mask(struct root_builder *builder, const struct mount *mount)
{
    const char *blank = S_ISDIR(mount->type) ? BLANK_FOLDER : BLANK_FILE;
    char mode[8];

    snprintf(mode, sizeof(mode), "%o", BLY_STAND_IN_FOLDER);
    if (mount->readable && S_ISDIR(mount->type))
        return rootfs_new_filesystem("tmpfs", (const char *[]){"mode", mode, NULL},
                                     INERT | MOUNT_ATTR_RDONLY);
    TRY(make_blanks(builder));
    return copy_tree(builder->blanks, mount->readable ? EMPTY_FILE : blank,
                     (struct mount_attr){.attr_set = INERT | MOUNT_ATTR_RDONLY});
}

static int new_cgroup(struct root_builder *builder, const struct mount *mount)
{
    char *cursor = mount->content ? arena_strdup(builder->arena, mount->content) : NULL;
    const char *options[32] = {0};

    NEED(cursor || !mount->content);
    for (size_t i = 0; cursor && i + 2 < COUNT(options); i += 2)
        options[i] = strsep(&cursor, ",");
    /* This thread may have started before the process made its own. */
    if (unshare(CLONE_NEWCGROUP) < 0)
        return fail_errno("cannot make a cgroup namespace");
    return rootfs_new_filesystem(mount->content ? "cgroup" : "cgroup2", options,
                                 INERT | MOUNT_ATTR_RDONLY);
}

static int new_layers(const struct root_builder *builder, const struct mount *mount,
                      uint64_t spared)
{
    SCOPED_FD source =
        open_exact(builder->layers, mount->path[1] ? mount->path + 1 : ".", O_PATH | O_NOFOLLOW);

    TRY(source);
    return copy_tree(source, "", (struct mount_attr){.attr_set = attributes_of(mount) & ~spared});
}

static int new_tree(struct root_builder *builder, const struct mount *mount, int target)
{
    switch (mount->kind) {
    case MOUNT_HOST:
        return rootfs_open_tree(mount, -1);
    case MOUNT_LAYERS:
        return new_layers(builder, mount, 0);
    case MOUNT_MASK:
        return new_mask(builder, mount);
    case MOUNT_SCRATCH:
        if (mount->source)
            return rootfs_open_tree(mount, -1);
        return mount->write ? rootfs_new_scratch(mount)
                            : seal_later(builder, rootfs_new_scratch(mount));
    case MOUNT_SUBDIR:
        return copy_tree(target, "", (struct mount_attr){.attr_clr = MOUNT_ATTR_NOEXEC});
    case MOUNT_PROC:
    case MOUNT_DEVPTS:
        return rootfs_new_kernel_folder(mount);
    case MOUNT_CGROUP:
        return new_cgroup(builder, mount);
    case MOUNT_SHADOWED:
        return rootfs_new_filesystem(
            "tmpfs", (const char *[]){"mode", "555", "size", "4k", "nr_inodes", "8192", NULL},
            INERT | MOUNT_ATTR_STRICTATIME);
    default:
        return new_shell(builder, INERT);
    }
}

static int attach(struct root_builder *builder, const struct mount *mount, int opened)
{
    SCOPED_FD target = open_exact(builder->root, mount->path + 1, O_PATH | O_NOFOLLOW);
    SCOPED_FD tree = opened;

    /* The sandbox might make such a folder searchable later, so the folder itself is masked. */
    if (target == -EACCES && (mount->in_host || mount->in_layers)) {
        struct mount above = {.kind = MOUNT_MASK, .type = S_IFDIR, .in_host = true};

        NEED(above.path = path_parent(builder->arena, mount->path));
        return attach(builder, &above, -1);
    }
    /* It has been removed since the plan was made, or lies below a mask made as above. */
    if (target == -ENOENT && (mount->in_host || mount->in_layers))
        return 0;
    TRY(target);
    if (tree < 0)
        tree = new_tree(builder, mount, target);
    /* It holds no rule, and a host's own LSM may forbid it. */
    if (mount->kind == MOUNT_CGROUP && (tree == -EPERM || tree == -EACCES))
        return 0;
    TRY(tree);
    if (move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return fail_errno("cannot attach it");
    return 0;
}

/* Puts a made-up file over one of the host's. */
static int cover(struct root_builder *builder, const struct mount *mount)
{
    if (mount_file_write(builder->bench, COVER_FILE, mount, builder->stores) < 0)
        return fail_errno("cannot make it");
    int tree = copy_tree(builder->bench, COVER_FILE,
                         (struct mount_attr){.attr_set = INERT | MOUNT_ATTR_RDONLY});
    TRY(tree);
    TRY(attach(builder, mount, tree));
    return unlinkat(builder->bench, COVER_FILE, 0) < 0 ? fail_errno("cannot tidy the root") : 0;
}

/* A copy is cheaper to make and to take down than a mount. Returns 0 if it must be mounted. */
static int copy_if_small(struct root_builder *builder, const struct mount *mount)
{
    SCOPED_FD source = open_exact(AT_FDCWD, mount->path, O_RDONLY | O_NONBLOCK);
    char content[COPY_BYTES_MAX + 1];

    if (source < 0)
        return source == -EACCES ? 0 : source;
    ssize_t size = read(source, content, sizeof(content));
    if (size < 0 || size > COPY_BYTES_MAX)
        return size < 0 ? fail_errno("cannot read it") : 0;
    content[size] = '\0';
    struct mount copy = {.kind = MOUNT_FILE, .path = mount->path, .content = content, .size = size};
    return mount_point_make(builder->arena, builder->root, &copy, NULL) ?: 1;
}

static int add_mount(struct root_builder *builder, const struct mount *mount, int opened)
{
    int copied = mount->may_copy && opened < 0 ? copy_if_small(builder, mount) : 0;

    if (copied != 0 || mount->kind == MOUNT_FOLDER || !mount->path[1])
        return copied;
    if (mount->in_home)
        TRY(mount_point_make_in_home(builder->root, mount));
    if ((mount->in_host || mount->in_home) && mount->kind == MOUNT_FILE)
        return cover(builder, mount);
    if (!mount->in_host && !mount->in_home && !mount->in_layers)
        TRY(mount_point_make(builder->arena, builder->root, mount, builder->stores));
    return mount->kind == MOUNT_LINK || mount->kind == MOUNT_FILE ? 0
                                                                  : attach(builder, mount, opened);
}

static int add_mounts(struct root_builder *builder, const struct tree_plan *plan, bool late)
{
    for (size_t i = 0; i < plan->mounts->count; i++) {
        const struct mount *mount = &plan->mounts->at[i];
        int result =
            mount->late != late ? 0 : add_mount(builder, mount, plan->trees ? plan->trees[i] : -1);

        if (result < 0)
            return fail_within(result, "cannot mount %s", mount->path);
    }
    return 0;
}

static int make_read_only(struct root_builder *builder)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};

    if (builder->blanks == builder->root &&
        (unlinkat(builder->root, BLANK_FILE, 0) < 0 || unlinkat(builder->root, EMPTY_FILE, 0) < 0 ||
         unlinkat(builder->root, BLANK_FOLDER, AT_REMOVEDIR) < 0))
        return fail_errno("cannot tidy the root");
    VEC_EACH (shell, &builder->shells)
        if (mount_setattr(*shell, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) < 0)
            return fail_errno("cannot make the root read-only");
    return 0;
}

/* Returns the new root, which it has mounted on `name` in `parent`. `bench` may be -1. */
static int build(struct arena *arena, const struct tree_plan *plan, int bench, int parent,
                 const char *name)
{
    struct root_builder builder = {.arena = arena,
                                   .stores = plan->stores,
                                   .layers = plan->layers ? *plan->layers : -1,
                                   .blanks = parent == AT_FDCWD ? -1 : parent};
    const struct mount *first = plan->mounts->at;

    if (plan->layers && first->kind == MOUNT_LAYERS && !first->path[1])
        TRY(builder.root = new_layers(&builder, first, plan->plain ? INERT : 0));
    else
        TRY(builder.root = new_shell(&builder, plan->plain ? 0 : INERT));
    builder.bench = plan->layers ? bench : builder.root;
    if (move_mount(builder.root, "", parent, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot mount the new root");
    TRY(add_mounts(&builder, plan, false));
    TRY(add_mounts(&builder, plan, true));
    if (plan->inner) {
        TRY(make_blanks(&builder));
        builder.blanks = -1;
    }
    TRY(make_read_only(&builder));
    return builder.root;
}

/* A mount can be copied only while it is attached, so the overlay is put on a bench. */
static int open_layers_bench(struct arena *arena, const struct tree_plan *plan)
{
    SCOPED_FD bench = rootfs_open_bench();

    TRY(bench);
    if (mkdirat(bench, LAYERS, 0700) < 0 ||
        move_mount(*plan->layers, "", bench, LAYERS, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot attach the layers");
    TRY(mount_points_make_in_layers(arena, *plan->layers, plan));
    return fd_take(&bench);
}

/* The descriptors that it leaves open all close when the next program is run. */
int rootfs_enter(struct arena *arena, const struct tree_plan *plan)
{
    const struct tree_plan *innermost = plan->inner ?: plan;
    int bench = -1;

    if (innermost->layers)
        TRY(bench = open_layers_bench(arena, innermost));
    else if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno("cannot mount in the new namespace");
    /* Absolute paths start below anything mounted on "/", so they still lead to host files. */
    int root = build(arena, plan, bench, AT_FDCWD, "/");
    TRY(root);
    if (plan->inner)
        TRY(build(arena, plan->inner, bench, root, plan->inner_path + 1));
    /* The old root then lies on the new one, and the bench on the old. */
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        (bench >= 0 && umount2(".", MNT_DETACH) < 0) || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0)
        return fail_errno("cannot enter the new root");
    return 0;
}

int rootfs_mirror(const char *source, const char *target)
{
    SCOPED_FD tree =
        copy_tree(AT_FDCWD, source, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY});

    TRY(tree);
    if (move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot mount %s", target);
    return 0;
}
