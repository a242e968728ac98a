#include "enforce/mount_point.h"

#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shared_tree.h"
#include "base/text.h"
#include "enforce/leftovers.h"

static int copy_late(const struct late_file *late, int fd)
{
    ssize_t moved = read(late->written, &(char){0}, 1);

    for (off_t at = 0; moved >= 0 && (moved = sendfile(fd, late->content, &at, INT_MAX)) > 0;)
        continue;
    return moved < 0 ? -1 : 0;
}

int mount_file_write(int folder, const char *path, const struct mount *mount,
                     const struct late_file *stores)
{
    SCOPED_FD fd = openat(folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    size_t size = mount->size ?: strlen(mount->content);

    if (fd >= 0 && mount->late)
        return copy_late(&stores[mount->store], fd);
    return fd < 0 || fd_write_all(fd, mount->content, size) < 0 ? -1 : 0;
}

static int make_entry(int root, const struct mount *mount, const struct late_file *stores)
{
    const char *path = mount->path + 1;

    if (mount->kind == MOUNT_LINK && path_within(mount->path, SHADOWED_FOLDER))
        return symlinkat(mount->content, root, path)
                   ?: utimensat(root, path, (struct timespec[2]){0}, AT_SYMLINK_NOFOLLOW);
    if (mount->kind == MOUNT_LINK)
        return symlinkat(mount->content, root, path);
    if (mount->kind == MOUNT_FILE)
        return mount_file_write(root, path, mount, stores);
    return S_ISDIR(mount->type) ? mkdirat(root, path, 0755) : mknodat(root, path, S_IFREG, 0);
}

int mount_point_make(struct arena *arena, int root, const struct mount *mount,
                     const struct late_file *stores)
{
    if (make_entry(root, mount, stores) == 0 || errno == EEXIST)
        return 0;
    if (errno != ENOENT)
        return fail_errno("cannot make it");
    struct mount parent = {
        .kind = MOUNT_SHELL, .path = path_parent(arena, mount->path), .type = S_IFDIR};
    NEED(parent.path);
    TRY(mount_point_make(arena, root, &parent, stores));
    return make_entry(root, mount, stores) < 0 ? fail_errno("cannot make it") : 0;
}

static mode_t mount_point_type(const struct mount *mount)
{
    return mount->kind == MOUNT_LINK ? S_IFLNK : S_ISDIR(mount->type) ? S_IFDIR : S_IFREG;
}

int mount_point_make_in_home(int root, const struct mount *mount)
{
    return shared_tree_make(root, mount->path + 1, mount_point_type(mount),
                            mount->kind == MOUNT_LINK ? mount->content : NULL);
}

/* A made-up file gets an old time, so that a task's first write to it shows however soon it is. */
static int make_in_layers(struct arena *arena, int layers, const struct mount *mount,
                          const struct late_file *stores)
{
    const char *path = mount->path + 1, *parent = path_parent(arena, mount->path);
    bool has_content = mount->kind == MOUNT_FILE || mount->kind == MOUNT_LINK;
    struct stat present;

    NEED(parent);
    if (parent[1])
        TRY(shared_tree_make(layers, parent + 1, S_IFDIR, NULL));
    if (fstatat(layers, path, &present, AT_SYMLINK_NOFOLLOW) == 0) {
        if (!has_content && (present.st_mode & S_IFMT) == mount_point_type(mount))
            return 0;
        TRY(leftover_remove_tree(layers, path));
    }
    if (make_entry(layers, mount, stores) < 0 ||
        (has_content &&
         utimensat(layers, path, (struct timespec[2]){0}, AT_SYMLINK_NOFOLLOW) < 0) ||
        (S_ISDIR(mount->type) && is_shared_scratch(mount->path) &&
         fchmodat(layers, path, 01777, 0) < 0))
        return fail_errno("cannot make it");
    return 0;
}

int mount_points_make_in_layers(struct arena *arena, int layers, const struct tree_plan *plan)
{
    VEC_EACH (mount, plan->mounts) {
        bool is_made = mount->kind == MOUNT_LAYERS ? S_ISDIR(mount->type) && mount->path[1]
                                                   : mount->in_layers && mount->kind != MOUNT_MASK;
        int result = is_made ? make_in_layers(arena, layers, mount, plan->stores) : 0;

        if (result < 0)
            return fail_within(result, "cannot mount %s", mount->path);
    }
    return 0;
}
